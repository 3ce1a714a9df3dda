#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

namespace shardgrad::detail {

/// A file's bytes, as they are. It may be a pipe, and may fill a fifth of the host's memory.
std::string read_bytes(const std::filesystem::path& path);

/// What `read_text` does with bytes that are not UTF-8.
enum class Foreign : std::uint8_t { Refuse, Keep };

/// A text file as UTF-8 with no byte-order mark, in which every line ends in one "\n".
///
/// The file may be UTF-8, UTF-16 or UTF-32, with the line ends of any system.  A failure names the
/// file, the line and the cause.
std::string read_text(const std::filesystem::path& path, Foreign foreign = Foreign::Refuse);

}  // namespace shardgrad::detail
