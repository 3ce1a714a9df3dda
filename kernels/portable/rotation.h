#pragma once

#include "shardgrad/kernels/portable/rows/row.h"

namespace shardgrad::detail {

/// Turns the pairs that `at` reaches in one row. rows/row.h says what an `at` is.
template <class T, class At>
SHARDGRAD_PORTABLE void turn_pairs(const RotateCall& call, std::int64_t row, At at) {
  const std::int64_t angles = row / call.repeat % call.period * call.half;
  const std::int64_t first = 2 * row * call.half;
  const auto cosine = at.load(call.cosines.as<const T>() + angles);
  const auto sine = at.load(call.sines.as<const T>() + angles) * Computed<T>(call.back ? -1 : 1);
  const auto a = at.load(call.x.as<const T>() + first);
  const auto b = at.load(call.x.as<const T>() + first + call.half);
  at.store(call.y.as<T>() + first, a * cosine - b * sine);
  at.store(call.y.as<T>() + first + call.half, b * cosine + a * sine);
}

}  // namespace shardgrad::detail
