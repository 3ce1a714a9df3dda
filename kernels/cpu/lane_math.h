#pragma once

#include <limits>

#include "shardgrad/kernels/cpu/lanes.h"
#include "shardgrad/kernels/portable/math.h"

/// The functions of math.h for vectors, but for those of special_functions.h.
namespace shardgrad::detail::math {

using cpu::Floats;

template <class F>
Floats each_lane(Floats x, F function) {
  for (std::int64_t i = 0; i < cpu::kLanes<float>; ++i) x[i] = function(x[i]);
  return x;
}

/// eˣ = 2ⁿ eʳ, for the whole number n that leaves |r| ≤ ln(2) / 2. A result that would be
/// subnormal, and slow to compute with, is 0.
[[gnu::always_inline]] inline Floats exp(Floats x) {
  // Adding this rounds to a whole number, which is then in the last bits.
  constexpr float rounder = 0x1.8p23F;
  const Floats shifted = x * 1.44269504F + rounder;
  const Floats n = shifted - rounder;
  // The first part of ln 2 is short, so that its product is exact.
  const Floats r = x - n * 0x1.62e4p-1F - n * 0x1.7f7d1cp-20F;
  Floats series = Floats{} + 1.0F / 5040;
  constexpr std::array terms{1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F};
#pragma GCC unroll 7
  for (const float term : terms) series = series * r + term;
  const auto y = std::bit_cast<Floats>(std::bit_cast<cpu::Words>(series) +
                                       (std::bit_cast<cpu::Words>(shifted) << 23));
  const Floats beyond = x + std::numeric_limits<float>::infinity();  // a NaN stays one
  return x < -87.3F ? Floats{} : (x < 88.7228394F ? y : beyond);
}

// The compiler turns this loop into one instruction.
[[gnu::always_inline]] inline Floats sqrt(Floats x) {
#ifdef __AVX512F__
  return _mm512_sqrt_ps(x);
#else
  return each_lane(x, [](float v) { return sqrt(v); });
#endif
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define SHARDGRAD_BY_LANE(name)                           \
  inline Floats name(Floats x) {                          \
    return each_lane(x, [](float v) { return name(v); }); \
  }
#define SHARDGRAD_BY_LANE_OF_TWO(name)                                             \
  inline Floats name(Floats x, Floats y) {                                         \
    for (std::int64_t i = 0; i < cpu::kLanes<float>; ++i) x[i] = name(x[i], y[i]); \
    return x;                                                                      \
  }
// NOLINTEND(bugprone-macro-parentheses)

SHARDGRAD_BY_LANE(expm1)
SHARDGRAD_BY_LANE(log)
SHARDGRAD_BY_LANE(log1p)
SHARDGRAD_BY_LANE(log2)
SHARDGRAD_BY_LANE(log10)
SHARDGRAD_BY_LANE(sin)
SHARDGRAD_BY_LANE(cos)
SHARDGRAD_BY_LANE(tan)
SHARDGRAD_BY_LANE(asin)
SHARDGRAD_BY_LANE(acos)
SHARDGRAD_BY_LANE(sinh)
SHARDGRAD_BY_LANE(cosh)
SHARDGRAD_BY_LANE(floor)
SHARDGRAD_BY_LANE(rint)
SHARDGRAD_BY_LANE_OF_TWO(pow)
SHARDGRAD_BY_LANE_OF_TWO(atan2)
SHARDGRAD_BY_LANE_OF_TWO(hypot)
SHARDGRAD_BY_LANE_OF_TWO(fmod)

#undef SHARDGRAD_BY_LANE
#undef SHARDGRAD_BY_LANE_OF_TWO

}  // namespace shardgrad::detail::math
