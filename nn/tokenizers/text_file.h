#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace shardgrad::models {

/// How `read_text` treats a file with no byte-order mark.
struct TextOptions {
  /// Passes on bytes that are not UTF-8, as `Tokenizer::bytes()` takes them.
  bool any_bytes = false;
};

/// Gives `take` a text file piece by piece, as UTF-8 in which every line ends in one "\n".
///
/// The file may be a pipe, and have any system's line ends. It is UTF-16 or UTF-32 if it starts
/// with such a byte-order mark, and else UTF-8. An error names the file, the line and the cause.
void read_text(const std::string& path, const std::function<void(std::string_view)>& take,
               const TextOptions& options = {});
/// The whole of that. It throws for more than a fifth of the host's memory and swap space.
std::string read_text(const std::string& path, const TextOptions& options = {});

}  // namespace shardgrad::models
