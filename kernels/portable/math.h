#pragma once

#include <cmath>
#include <cstdint>

#include "shardgrad/runtime/numbers/bfloat16.h"

/// The functions that functors are written in. These take one number; a back end that works on
/// vectors declares overloads for them before it includes the functors.
namespace shardgrad::detail::math {

// NOLINTBEGIN(bugprone-macro-parentheses)
#define SHARDGRAD_SCALAR_FUNCTION(name)                                  \
  SHARDGRAD_PORTABLE inline float name(float x) { return ::name##f(x); } \
  SHARDGRAD_PORTABLE inline double name(double x) { return ::name(x); }
// NOLINTEND(bugprone-macro-parentheses)

SHARDGRAD_SCALAR_FUNCTION(sqrt)
SHARDGRAD_SCALAR_FUNCTION(exp)
SHARDGRAD_SCALAR_FUNCTION(log)
SHARDGRAD_SCALAR_FUNCTION(log1p)
SHARDGRAD_SCALAR_FUNCTION(sin)
SHARDGRAD_SCALAR_FUNCTION(cos)
SHARDGRAD_SCALAR_FUNCTION(tanh)
SHARDGRAD_SCALAR_FUNCTION(erf)

#undef SHARDGRAD_SCALAR_FUNCTION

SHARDGRAD_PORTABLE inline float pow(float x, float y) { return ::powf(x, y); }
SHARDGRAD_PORTABLE inline double pow(double x, double y) { return ::pow(x, y); }

/// By repeated squaring, wrapping on overflow. A negative power is truncated, like a division.
SHARDGRAD_PORTABLE inline std::int64_t pow(std::int64_t x, std::int64_t y) {
  if (y < 0) return x == 1 || x == -1 ? (y % 2 == 0 ? 1 : x) : 0;
  std::uint64_t power = 1;
  for (auto base = static_cast<std::uint64_t>(x); y > 0; y /= 2, base *= base) {
    if (y % 2 == 1) power *= base;
  }
  return static_cast<std::int64_t>(power);
}

}  // namespace shardgrad::detail::math
