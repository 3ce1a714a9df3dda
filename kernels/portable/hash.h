#pragma once

#include "shardgrad/runtime/dtype.h"
#include "shardgrad/runtime/numbers/bfloat16.h"

/// The arithmetic of `Backend::hash`, shared by CPU and CUDA.
namespace shardgrad::detail {

/// An array's hash is the sum of these over its words, so they may be added in any order. It needs
/// only products of 32 bits, which vectors have.
SHARDGRAD_PORTABLE inline std::uint64_t hash_term(std::uint32_t word, std::int64_t position) {
  const std::uint32_t x = word + static_cast<std::uint32_t>(position) * 0x9e3779b1U;
  return std::uint64_t{x} * (x ^ (x >> 15) ^ 0x85ebca6bU) + x;
}

/// Calls `work(words, count)` with elements seen as unsigned integers of up to 32 bits.
template <class F>
void with_words(const std::byte* data, DType dtype, std::int64_t elements, F work) {
  const auto size = static_cast<std::int64_t>(element_size(dtype));
  if (size == 1) return work(reinterpret_cast<const std::uint8_t*>(data), elements);
  if (size == 2) return work(reinterpret_cast<const std::uint16_t*>(data), elements);
  work(reinterpret_cast<const std::uint32_t*>(data), elements * size / 4);
}

}  // namespace shardgrad::detail
