#pragma once

#include <span>

#include "shardgrad/nn/models/layers/projection.h"

namespace shardgrad::detail {

/// An elementwise op, whose derivative keeps its operands and not its result.
using Activation = Tensor (*)(std::span<const Tensor> operands);

/// `layer(activation(operands), residual)`, for operands that nothing will write.
///
/// The gradient of the layer's weight needs the activation's result, which is up to a quarter of
/// all that a block keeps. On the CPU the backward pass computes it again, for under a hundredth of
/// a step's time.
Tensor project_activated(const Projection& layer, Activation activation,
                         std::vector<Tensor> operands, const Residual& residual = {});

}  // namespace shardgrad::detail
