#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace samples {

/// The FNV-1a hash of some bytes, however they are split. Checkpoints record it, so it is fixed.
struct Checksum {
  std::uint64_t value = 0xcbf29ce484222325U;

  Checksum& add(std::string_view bytes) {
    std::uint64_t hash = value;
    for (const char byte : bytes) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001b3U;
    value = hash;
    return *this;
  }
  /// As messages and checkpoints spell it.
  std::string text() const { return fmt::format("#{:016x}", value); }
};

}  // namespace samples
