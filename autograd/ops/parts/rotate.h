#pragma once

#include "shardgrad/autograd/tensor.h"

namespace shardgrad::detail {

/// Turns each pair of elements i and i + width / 2 of x's rows by an angle. Its cosines and sines
/// are constants of [..., width / 2], which broadcast. A graph keeps only those, at every order.
Tensor rotate(const Tensor& x, const Tensor& cosines, const Tensor& sines);

}  // namespace shardgrad::detail
