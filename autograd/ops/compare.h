#pragma once

#include "shardgrad/autograd/tensor.h"

/// \file
/// Elementwise comparisons, which give bools, and the ops that choose by them.

namespace shardgrad {

/// Where a equals b.
Tensor operator==(const Operand& a, const Operand& b);
/// Where a differs from b.
Tensor operator!=(const Operand& a, const Operand& b);
/// Where a is less than b.
Tensor operator<(const Operand& a, const Operand& b);
/// Where a is at most b.
Tensor operator<=(const Operand& a, const Operand& b);
/// Where a is more than b.
Tensor operator>(const Operand& a, const Operand& b);
/// Where a is at least b.
Tensor operator>=(const Operand& a, const Operand& b);

/// Where both are not zero.
Tensor logical_and(const Tensor& a, const Tensor& b);
/// Where either is not zero.
Tensor logical_or(const Tensor& a, const Tensor& b);
/// Where exactly one is not zero.
Tensor logical_xor(const Tensor& a, const Tensor& b);
/// Where x is zero.
Tensor logical_not(const Tensor& x);
/// Where x is neither infinite nor NaN.
Tensor isfinite(const Tensor& x);
/// Where x is NaN.
Tensor isnan(const Tensor& x);

/// a where the bool `condition` holds, and b elsewhere.
Tensor where(const Tensor& condition, const Operand& a, const Operand& b);
/// x, with `value` where the bool `mask` holds.
Tensor masked_fill(const Tensor& x, const Tensor& mask, Scalar value);
/// The same for a tensor of no dimensions, which gets a gradient.
Tensor masked_fill(const Tensor& x, const Tensor& mask, const Tensor& value);
/// The larger of the two. At a tie each gets half of the gradient.
Tensor maximum(const Operand& a, const Operand& b);
/// The smaller of the two. At a tie each gets half of the gradient.
Tensor minimum(const Operand& a, const Operand& b);
/// x, kept within the bounds that are given. Its slope at a bound is 1.
Tensor clamp(const Tensor& x, std::optional<Scalar> min, std::optional<Scalar> max = {});

/// The same for bounds that broadcast, of which one may be undefined.
Tensor clamp(const Tensor& x, const Tensor& min, const Tensor& max = {});

/// What `nan_to_num` puts in.
struct NanToNumOptions {
  double nan = 0;                  ///< For a NaN.
  std::optional<double> posinf{};  ///< For infinity; by default the type's largest number.
  std::optional<double> neginf{};  ///< For minus infinity; by default its least.
};

/// x, with numbers in place of what is not finite. The slope is 0 there.
Tensor nan_to_num(const Tensor& x, const NanToNumOptions& options = {});

}  // namespace shardgrad
