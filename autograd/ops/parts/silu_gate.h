#pragma once

#include "shardgrad/autograd/tensor.h"

namespace shardgrad::detail {

/// silu(gate) × up, for tensors of one shape and type. At every order a graph keeps only those two.
Tensor silu_gate(const Tensor& gate, const Tensor& up);

}  // namespace shardgrad::detail
