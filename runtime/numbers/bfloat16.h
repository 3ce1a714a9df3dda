#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

/// Marks a function that both CPU and CUDA kernels call.
#ifdef __CUDACC__
#define SHARDGRAD_PORTABLE __host__ __device__
#else
#define SHARDGRAD_PORTABLE
#endif

namespace shardgrad::detail {

/// The upper half of a float32. It is a storage format: arithmetic happens in float32.
struct BFloat16 {
  std::uint16_t bits;

  BFloat16() = default;

  /// Rounds to the nearest value, ties to even, and keeps a NaN a NaN.
  SHARDGRAD_PORTABLE explicit BFloat16(float value) {
    std::uint32_t wide = 0;
    std::memcpy(&wide, &value, sizeof wide);
    const bool is_nan = (wide & 0x7fffffffU) > 0x7f800000U;
    const std::uint32_t rounded = wide + 0x7fffU + ((wide >> 16) & 1U);
    bits = static_cast<std::uint16_t>(is_nan ? 0x7fc0U : rounded >> 16);
  }

  SHARDGRAD_PORTABLE explicit operator float() const {
    const std::uint32_t wide = std::uint32_t{bits} << 16;
    float value = 0;
    std::memcpy(&value, &wide, sizeof value);
    return value;
  }
};

/// Converts between element types. NaN and values beyond int64 become its lowest value.
template <class To, class From>
SHARDGRAD_PORTABLE To convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (std::is_same_v<From, BFloat16>) {
    return convert<To>(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, BFloat16>) {
    return BFloat16(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, std::int64_t> && std::is_floating_point_v<From>) {
    return value > From(-0x1p63) && value < From(0x1p63) ? static_cast<To>(value) : INT64_MIN;
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace shardgrad::detail
