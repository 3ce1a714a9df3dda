#pragma once

#include <cstddef>
#include <cstdint>

#include "shardgrad/runtime/numbers/bfloat16.h"

/// The arithmetic of `Backend::hash`, shared by CPU and CUDA.
namespace shardgrad::detail {

/// An array's hash is the sum of these over its words, so they may be added in any order. It needs
/// only products of 32 bits, which vectors have.
SHARDGRAD_PORTABLE inline std::uint64_t hash_term(std::uint32_t word, std::int64_t position) {
  const std::uint32_t x = word + static_cast<std::uint32_t>(position) * 0x9e3779b1U;
  return std::uint64_t{x} * (x ^ (x >> 15) ^ 0x85ebca6bU) + x;
}

/// A word is four bytes, whatever the elements are. Zeros fill up the last.
SHARDGRAD_PORTABLE inline std::int64_t hash_words(std::int64_t bytes) { return (bytes + 3) / 4; }

/// A word that may be misaligned, or the last. Its first byte is its lowest.
SHARDGRAD_PORTABLE inline std::uint32_t word_at(const std::byte* data, std::int64_t bytes,
                                                std::int64_t position) {
  std::uint32_t word = 0;
  for (int i = 0; i < 4 && 4 * position + i < bytes; ++i) {
    word |= static_cast<std::uint32_t>(data[4 * position + i]) << (8 * i);
  }
  return word;
}

}  // namespace shardgrad::detail
