#pragma once

#include <type_traits>

#include "shardgrad/kernels/portable/math.h"

/// Sums whose result fits a type although their terms do not. A kernel takes the plain sum, which
/// nearly always serves, and only otherwise uses that of values scaled by a power of two.
namespace shardgrad::detail {

/// Whatever values have squares too small or too large for `S`, this factor or its inverse brings
/// them within its range.
template <class S>
SHARDGRAD_PORTABLE constexpr S far() {
  return S(std::is_same_v<S, float> ? 0x1p90 : 0x1p600);
}

/// The factor for values with this sum: 1, unless it has overflowed.
template <class S>
SHARDGRAD_PORTABLE S factor_for_sum(S sum) {
  return sum * 0 == 0 ? 1 : 1 / far<S>();
}

/// The same for a sum of squares, which may also have lost digits to underflow.
template <class S>
SHARDGRAD_PORTABLE S factor_for_squares(S squares) {
  constexpr S kLeast = S(std::is_same_v<S, float> ? 0x1p-80 : 0x1p-900);
  return squares < kLeast ? far<S>() : factor_for_sum(squares);
}

}  // namespace shardgrad::detail
