#pragma once

#include "shardgrad/kernels/interface/backend.h"
#include "shardgrad/kernels/portable/math.h"

namespace shardgrad::detail {

/// Integers may overflow, and then wrap.
template <class T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;

/// One line of `Backend::recur`, whose first element is at `offset`.
template <class T>
SHARDGRAD_PORTABLE void recur_line(Axis axis, bool reversed, std::int64_t offset, const T* factors,
                                   const T* terms, T* out) {
  T value = terms != nullptr ? 0 : 1;
  for (std::int64_t i = 0; i < axis.length; ++i) {
    const std::int64_t at = offset + (reversed ? axis.length - 1 - i : i) * axis.inner;
    if (terms == nullptr) {
      value *= factors[at];
    } else {
      // A sum that has not begun takes no infinity from a factor.
      value = value == 0 ? terms[at] : value * factors[at] + terms[at];
    }
    out[at] = value;
  }
}

}  // namespace shardgrad::detail
