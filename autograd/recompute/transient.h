#pragma once

#include <span>

#include "shardgrad/autograd/tensor.h"
#include "shardgrad/runtime/language/function_ref.h"

namespace shardgrad::detail {

/// An elementwise op, whose derivative keeps its operands and not its result.
using Activation = Tensor (*)(std::span<const Tensor> operands);

/// `use(activation(operands))`, for operands that nothing will write. Where that is cheap, the
/// activation's result is *transient*: it is freed now, and computed again whenever it is pinned.
///
/// The weight's gradient of an MLP's last layer needs that result, which is up to a quarter of all
/// that a block keeps. A checkpoint would run the layer again too, and this costs under a hundredth
/// of a step.
Tensor with_transient(Activation activation, std::vector<Tensor> operands,
                      FunctionRef<Tensor(const Tensor&)> use);

/// The same for a result that has been used already.
void make_transient(const Tensor& result, Activation activation, std::vector<Tensor> operands);

}  // namespace shardgrad::detail
