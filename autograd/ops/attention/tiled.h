#pragma once

#include "shardgrad/autograd/ops/attention/plan.h"
#include "shardgrad/autograd/recompute/tiling.h"

/// Attention in differentiable ops. The operands are q, k, v and a mask, which may be undefined.
/// All have four dimensions, and only the mask broadcasts.
namespace shardgrad::detail {

/// Attention as a sum over blocks of queries, for the derivatives that have no kernel.
Tiling attention_tiling(const AttentionPlan& shape, Device device);

/// Attention as one tile, for operands with no elements, which no kernel takes.
Tensor attend_at_once(const AttentionPlan& shape, const std::vector<Tensor>& operands);

}  // namespace shardgrad::detail
