#pragma once

#include "shardgrad/autograd/recompute/tiling.h"

namespace shardgrad::detail {

/// A function in differentiable ops. It gets bfloat16 operands as float32.
using Formula = std::function<Tensor(const std::vector<Tensor>& operands)>;

/// The tiling of a formula whose result has the shape of `like`, and which treats all but its last
/// `mixed` dimensions elementwise. `operands` has the axes of each operand, where none stands for
/// those of the result.
Tiling formula_tiling(const char* op, const Tensor& like, std::size_t mixed,
                      const std::vector<std::optional<Tiling::Axes>>& operands, Formula formula);

}  // namespace shardgrad::detail
