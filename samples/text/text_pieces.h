#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <string_view>

#include "text/plumbing.h"

namespace samples {

/// Gives `take` the text that `read_text` would return, in pieces of about `piece_bytes`.
///
/// It holds one piece at a time, unless the file is a pipe, UTF-16 or UTF-32.
void read_in_pieces(const std::filesystem::path& path, Foreign foreign,
                    const std::function<void(std::string_view)>& take,
                    std::size_t piece_bytes = 1 << 18);

}  // namespace samples
