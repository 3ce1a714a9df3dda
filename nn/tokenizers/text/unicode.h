#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace shardgrad::detail {

/// How many of the first bytes are valid UTF-8.
std::size_t utf8_prefix(std::string_view bytes);

/// Removes the first code point from a valid text that is not empty, and returns it.
std::int32_t pop_code_point(std::string_view& text);

/// Removes the last code point from a valid text that is not empty, and returns it.
std::int32_t pop_last_code_point(std::string_view& text);

/// Whether a byte of a valid text is the first of its character.
inline bool starts_character(char byte) {
  return (static_cast<unsigned char>(byte) & 0xc0) != 0x80;
}

/// Appends a code point as UTF-8.
void append_code_point(std::string& text, std::int32_t point);

/// Whether Unicode counts it as white space.
bool is_space(std::int32_t point);

/// Whether it can be part of a word, as Unicode defines `\w` for regular expressions.
bool is_word_character(std::int32_t point);

/// A valid text without the white space at its start.
std::string_view without_leading_space(std::string_view text);

/// A valid text without the white space at its end.
std::string_view without_trailing_space(std::string_view text);

/// Turns bytes that come a few at a time into valid UTF-8, with U+FFFD for what is not.
class Utf8Stream {
 public:
  /// The text that is certain so far. A character that may yet be completed is held back.
  std::string feed(std::string_view bytes);
  /// What was held back.
  std::string finish();

 private:
  std::string held_;
};

}  // namespace shardgrad::detail
