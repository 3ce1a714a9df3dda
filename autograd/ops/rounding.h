#pragma once

#include "shardgrad/autograd/tensor.h"

/// \file
/// Elementwise rounding. Its slope is 0, and integers stay integers.

namespace shardgrad {

/// Options of `round`.
struct RoundOptions {
  int decimals = 0;  ///< Rounds to a multiple of 10 to the power of minus this instead.
};

/// The greatest whole number that is at most x.
Tensor floor(const Tensor& x);
/// The least whole number that is at least x.
Tensor ceil(const Tensor& x);
/// The nearest whole number, and at a tie the even one.
Tensor round(const Tensor& x, RoundOptions options = {});
/// a − b floor(a / b), which has the sign of b. It throws for an integer b of 0.
Tensor remainder(const Operand& a, const Operand& b);

}  // namespace shardgrad
