#pragma once

// g++ 12 takes the undefined pass-through operand of its own AVX-512 intrinsics for a mistake.
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif

#include <bit>
#include <cstring>
#include <limits>
#include <shardgrad_eigen/Eigen/Core>
#include <shardgrad_eigen/unsupported/Eigen/SpecialFunctions>

#include "shardgrad/kernels/portable/math.h"

/// Vectors of the host's width, with the compiler's operators and Eigen's functions.
namespace shardgrad::detail::cpu {

using FloatPacket = Eigen::internal::packet_traits<float>::type;
using Floats = float __attribute__((vector_size(sizeof(FloatPacket))));

/// What a loop over `S` computes at once. Only float32 is worth vectors by hand.
template <class S>
struct LanesOf {
  using Type = S;
};
template <>
struct LanesOf<float> {
  using Type = Floats;
};
template <class S>
using Lanes = typename LanesOf<S>::Type;
template <class S>
inline constexpr std::int64_t kLanes = sizeof(Lanes<S>) / sizeof(S);  // NOLINT(bugprone-sizeof-*)

/// Reaches the elements of one step of a loop: a full vector, or the `count` that are left.
template <class S, bool kFull>
struct At {
  std::int64_t index;
  std::int64_t count;

  Lanes<S> load(const S* data, S padding = 0) const {
    Lanes<S> value = Lanes<S>{} + padding;
    if constexpr (kFull) {
      std::memcpy(&value, data + index, sizeof value);
    } else {
#ifdef __AVX512F__
      value = _mm512_mask_loadu_ps(value, (1U << count) - 1, data + index);
#else
      for (std::int64_t i = 0; i < count; ++i) value[i] = data[index + i];
#endif
    }
    return value;
  }

  /// `value`, with zeros beyond the row's end.
  Lanes<S> within(Lanes<S> value) const {
    if constexpr (!kFull) {
#ifdef __AVX512F__
      value = _mm512_maskz_mov_ps((1U << count) - 1, value);
#else
      for (std::int64_t i = 0; i < kLanes<S>; ++i) value[i] = i < count ? value[i] : 0;
#endif
    }
    return value;
  }

  void store(S* data, Lanes<S> value) const {
    if constexpr (kFull) {
      std::memcpy(data + index, &value, sizeof value);
    } else {
#ifdef __AVX512F__
      _mm512_mask_storeu_ps(data + index, (1U << count) - 1, value);
#else
      for (std::int64_t i = 0; i < count; ++i) data[index + i] = value[i];
#endif
    }
  }
};

/// Calls `step(at)` along `count` elements. The last few go through the same vector code as the
/// rest, so a result never depends on an element's position.
template <class S, class Step>
[[gnu::always_inline]] inline void sweep(std::int64_t count, Step step) {
  std::int64_t i = 0;
  for (; i + kLanes<S> <= count; i += kLanes<S>) step(At<S, true>{i, kLanes<S>});
  if constexpr (kLanes<S> != 1) {
    if (i < count) step(At<S, false>{i, count - i});
  }
}

inline float total(Floats x) { return Eigen::internal::predux(std::bit_cast<FloatPacket>(x)); }
inline double total(double x) { return x; }
inline std::int64_t total(std::int64_t x) { return x; }

inline float largest(Floats x) {
  return Eigen::internal::predux_max(std::bit_cast<FloatPacket>(x));
}
inline double largest(double x) { return x; }

template <class F>
Floats each_lane(Floats x, F function) {
  for (std::int64_t i = 0; i < kLanes<float>; ++i) x[i] = function(x[i]);
  return x;
}

}  // namespace shardgrad::detail::cpu

namespace shardgrad::detail::math {

using cpu::FloatPacket;
using cpu::Floats;

[[gnu::always_inline]] inline Floats exp(Floats x) {
  // Eigen clamps its argument, so it would give a slow subnormal for −inf instead of 0.
  const auto underflows = x < -87.3F;
  // Its AVX-512 form also overflows from 88.38, though float32 reaches e^88.72.
  const auto high = x > 88.0F;
  const auto packet = std::bit_cast<FloatPacket>(underflows ? Floats{} : (high ? x - 1.0F : x));
  const auto y = std::bit_cast<Floats>(Eigen::internal::pexp(packet));
  return underflows ? Floats{} : (high ? y * 2.71828183F : y);
}

[[gnu::always_inline]] inline Floats tanh(Floats x) {
  const auto y = std::bit_cast<Floats>(Eigen::internal::ptanh(std::bit_cast<FloatPacket>(x)));
  return x != x ? x : y;  // NOLINT(misc-redundant-expression)
}

[[gnu::always_inline]] inline Floats erf(Floats x) {
  const auto y = std::bit_cast<Floats>(Eigen::internal::perf(std::bit_cast<FloatPacket>(x)));
  // The approximation stops short of ±1, which GELU would multiply by a large x.
  const Floats one = Floats{} + 1.0F;
  return x < 3.9F ? (x > -3.9F ? y : -one) : (x >= 3.9F ? one : x);
}

// Eigen's own is an approximation; the compiler turns this loop into the exact instruction.
[[gnu::always_inline]] inline Floats sqrt(Floats x) {
#ifdef __AVX512F__
  return _mm512_sqrt_ps(x);
#else
  return cpu::each_lane(x, [](float v) { return sqrt(v); });
#endif
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define SHARDGRAD_BY_LANE(name)                                \
  inline Floats name(Floats x) {                               \
    return cpu::each_lane(x, [](float v) { return name(v); }); \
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
