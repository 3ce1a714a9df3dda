#pragma once

#include "shardgrad/kernels/cpu/lane_math.h"
// That silences warnings that Eigen would give.
#include <shardgrad_eigen/Eigen/Core>
#include <shardgrad_eigen/unsupported/Eigen/SpecialFunctions>

/// The functions of vectors that Eigen computes.
namespace shardgrad::detail::math {

template <class F>
[[gnu::always_inline]] inline Floats by_eigen(Floats x, F function) {
  Eigen::Array<float, cpu::kLanes<float>, 1> array;
  std::memcpy(array.data(), &x, sizeof x);
  array = function(array);
  std::memcpy(&x, array.data(), sizeof x);
  return x;
}

[[gnu::flatten]] inline Floats tanh(Floats x) {
  const Floats y = by_eigen(x, [](const auto& array) { return array.tanh(); });
  return x != x ? x : y;  // NOLINT(misc-redundant-expression)
}

[[gnu::flatten]] inline Floats erf(Floats x) {
  const Floats y = by_eigen(x, [](const auto& array) { return array.erf(); });
  // The approximation stops short of ±1, which GELU would multiply by a large x.
  const Floats one = Floats{} + 1.0F;
  return x < 3.9F ? (x > -3.9F ? y : -one) : (x >= 3.9F ? one : x);
}

}  // namespace shardgrad::detail::math
