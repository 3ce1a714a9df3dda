#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "shardgrad/runtime/dims.h"

namespace shardgrad::detail {

/// A 64-bit summary by which ranks compare values without sending them. It is not cryptographic.
class Digest {
 public:
  /// SplitMix64's finaliser, over the state and one more word.
  Digest& add(std::uint64_t word) {
    std::uint64_t z = (state_ ^ word) + 0x9e3779b97f4a7c15U;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9U;
    z = (z ^ (z >> 27)) * 0x94d049bb133111ebU;
    state_ = z ^ (z >> 31);
    return *this;
  }

  Digest& add(std::span<const std::byte> bytes) {
    std::uint64_t word = 0;
    for (std::size_t i = 0; i < bytes.size(); ++i) {
      word = word << 8 | static_cast<std::uint64_t>(bytes[i]);
      if (i % 8 == 7) add(word);
    }
    return add(word).add(bytes.size());
  }

  Digest& add(const Dims& dims) {
    for (const std::int64_t value : dims) add(value);
    return add(dims.size());
  }

  Digest& add(std::string_view text) { return add(std::as_bytes(std::span(text))); }

  std::uint64_t value() const { return state_; }

 private:
  std::uint64_t state_ = 0;
};

}  // namespace shardgrad::detail
