#pragma once

#include "shardgrad/autograd/tensor.h"

namespace shardgrad {

/// The matrix product of the last two dimensions, broadcast over the rest. A vector on the left
/// is a row and on the right a column, and that dimension is dropped again.
Tensor matmul(const Tensor& a, const Tensor& b);

/// x weightᵀ + bias, for x of [..., in], weight of [out, in] and an optional bias of [out].
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});

/// bias + x weight, for x of [..., in], weight of [in, out] and a bias of [out].
Tensor addmm(const Tensor& bias, const Tensor& x, const Tensor& weight);

}  // namespace shardgrad
