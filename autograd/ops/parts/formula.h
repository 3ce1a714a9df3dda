#pragma once

#include <functional>
#include <vector>

#include "shardgrad/autograd/tensor.h"
#include "shardgrad/runtime/memory/array.h"

namespace shardgrad::detail {

/// An elementwise function of three tensors, in differentiable ops.
using Formula = std::function<Tensor(const Tensor&, const Tensor&, const Tensor&)>;

/// Records `value`, however it was computed, as the formula's result for operands of its own rank.
/// A graph keeps only the operands, and derivatives are computed in float32 for bfloat16.
Tensor record_formula(const char* op, const Array& value, const std::vector<Tensor>& operands,
                      const Formula& formula);

}  // namespace shardgrad::detail
