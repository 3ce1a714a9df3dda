#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace samples {

/// Removes the first character from bytes that are not empty, and returns its code point. For a
/// byte that is not UTF-8, that is negative.
std::int32_t pop_code_point(std::string_view& bytes);

/// How many of the first bytes are valid UTF-8.
std::size_t utf8_prefix(std::string_view bytes);

/// A text without the white space and the invisible marks at either end.
std::string_view trimmed(std::string_view text);

/// Whether `compatible` tells capitals from small letters.
enum class Case : std::uint8_t { Keep, Fold };

/// A text in Unicode's form NFKC, in which texts that read alike have the same bytes.
std::string compatible(const std::string& text, Case letters);

}  // namespace samples
