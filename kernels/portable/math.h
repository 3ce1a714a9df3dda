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
#define SHARDGRAD_SCALAR_FUNCTION_OF_TWO(name)                                       \
  SHARDGRAD_PORTABLE inline float name(float x, float y) { return ::name##f(x, y); } \
  SHARDGRAD_PORTABLE inline double name(double x, double y) { return ::name(x, y); }
// NOLINTEND(bugprone-macro-parentheses)

SHARDGRAD_SCALAR_FUNCTION(sqrt)
SHARDGRAD_SCALAR_FUNCTION(exp)
SHARDGRAD_SCALAR_FUNCTION(expm1)
SHARDGRAD_SCALAR_FUNCTION(log)
SHARDGRAD_SCALAR_FUNCTION(log1p)
SHARDGRAD_SCALAR_FUNCTION(log2)
SHARDGRAD_SCALAR_FUNCTION(log10)
SHARDGRAD_SCALAR_FUNCTION(sin)
SHARDGRAD_SCALAR_FUNCTION(cos)
SHARDGRAD_SCALAR_FUNCTION(tan)
SHARDGRAD_SCALAR_FUNCTION(asin)
SHARDGRAD_SCALAR_FUNCTION(acos)
SHARDGRAD_SCALAR_FUNCTION(sinh)
SHARDGRAD_SCALAR_FUNCTION(cosh)
SHARDGRAD_SCALAR_FUNCTION(tanh)
SHARDGRAD_SCALAR_FUNCTION(erf)
SHARDGRAD_SCALAR_FUNCTION(floor)
SHARDGRAD_SCALAR_FUNCTION(rint)
SHARDGRAD_SCALAR_FUNCTION_OF_TWO(pow)
SHARDGRAD_SCALAR_FUNCTION_OF_TWO(atan2)
SHARDGRAD_SCALAR_FUNCTION_OF_TWO(hypot)
SHARDGRAD_SCALAR_FUNCTION_OF_TWO(fmod)

#undef SHARDGRAD_SCALAR_FUNCTION
#undef SHARDGRAD_SCALAR_FUNCTION_OF_TWO

/// The nearest to x in [−reach, reach]. A NaN stays one.
template <class V, class S>
SHARDGRAD_PORTABLE V within(V x, S reach) {
  return x > reach ? V{} + reach : (x < -reach ? V{} - reach : x);
}

/// 0 for the divisors at which a processor's own division can trap.
SHARDGRAD_PORTABLE inline std::int64_t fmod(std::int64_t x, std::int64_t y) {
  return y == 0 || y == -1 ? 0 : x % y;
}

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
