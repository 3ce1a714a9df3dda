#pragma once

#include <vector>

#include "shardgrad/autograd/ops/attention/plan.h"
#include "shardgrad/autograd/tensor.h"

namespace shardgrad::detail {

struct FusedAttention {
  AttentionPlan shape;
  /// Whether the heads of a position lie side by side in the results, so that joining them moves
  /// nothing. If not, the results are dense.
  bool by_position;
};

/// Attention by its kernels, on the operands of tiled.h. Its derivatives use
/// kernels as far as there are any, and tiles from there on.
Tensor fused_attention(FusedAttention op, const std::vector<Tensor>& operands);

}  // namespace shardgrad::detail
