#pragma once

#include "shardgrad/autograd/engine/record.h"
#include "shardgrad/kernels/interface/rows.h"

/// Products u φ(x), for a `Curve` φ and tensors of one shape and type. A product and each of its
/// first two derivatives is one kernel, and at every order a graph keeps only the operands.
namespace shardgrad::detail {

/// The derivative of an activation that has saved the one tensor of which `slope` is a function.
void give_slope(NodeContext& c, Curve slope);

/// silu(gate) × up.
Tensor silu_gate(const Tensor& gate, const Tensor& up);

}  // namespace shardgrad::detail
