#pragma once

#include "shardgrad/autograd/tensor.h"

/// \file
/// Elementwise trigonometric and hyperbolic functions, beyond `sin`, `cos` and `tanh`.

namespace shardgrad {

/// The tangent.
Tensor tan(const Tensor& x);
/// The angle in [−π/2, π/2] whose sine is x.
Tensor asin(const Tensor& x);
/// The angle in [0, π] whose cosine is x.
Tensor acos(const Tensor& x);
/// The angle in [−π/2, π/2] whose tangent is x.
Tensor atan(const Tensor& x);
/// The angle in [−π, π] of the point (x, y). At the origin every derivative is 0.
Tensor atan2(const Operand& y, const Operand& x);
/// The hyperbolic sine.
Tensor sinh(const Tensor& x);
/// The hyperbolic cosine.
Tensor cosh(const Tensor& x);

/// The number whose hyperbolic tangent is x.
Tensor atanh(const Tensor& x);

}  // namespace shardgrad
