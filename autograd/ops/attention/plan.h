#pragma once

#include <memory>
#include <vector>

#include "shardgrad/autograd/tensor.h"
#include "shardgrad/kernels/interface/attention.h"

namespace shardgrad::detail {

inline constexpr const char* kAttention = "scaled_dot_product_attention";

/// A shape of attention that owns its segments.
struct AttentionPlan : AttentionShape {
  /// Confines each query to its segment, by ids of [batch..., positions].
  void confine(const Tensor& segment_ids, Device device);

  /// What `segments` points into.
  std::shared_ptr<const std::vector<Range>> table{};
  /// The same on the operands' device, as int64 of [batch, positions, 2].
  Tensor bounds{};
};

}  // namespace shardgrad::detail
