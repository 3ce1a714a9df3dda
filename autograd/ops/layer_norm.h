#pragma once

#include "shardgrad/autograd/tensor.h"

namespace shardgrad {

/// Gives the last dimensions of x, which have `normalized_shape`, mean 0 and variance 1, and then
/// applies an optional weight and bias of that shape.
Tensor layer_norm(const Tensor& x, const Dims& normalized_shape, const Tensor& weight = {},
                  const Tensor& bias = {}, double eps = 1e-5);

}  // namespace shardgrad
