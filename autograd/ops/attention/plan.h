#pragma once

#include <memory>
#include <vector>

#include "shardgrad/autograd/ops/attention.h"
#include "shardgrad/kernels/interface/attention.h"

namespace shardgrad::detail {

inline constexpr const char* kAttention = "scaled_dot_product_attention";

/// A shape of attention that owns its segments.
struct AttentionPlan : AttentionShape {
  /// For q and k of these shapes, [batch, heads, positions, width]. It has no segments yet.
  static AttentionPlan of(const Dims& q, const Dims& k, const AttentionOptions& options);

  /// Confines each query to its segment, by ids of [batch, positions].
  void confine(const std::vector<std::int64_t>& ids);
  /// The same attention for so many heads, some queries, and some keys among which are all they
  /// see.
  AttentionPlan part(std::int64_t some_heads, Range some_queries, Range some_keys) const;
  /// Makes the `bounds`.
  void copy_segments_to(Device device);

  /// What `segments` points into.
  std::shared_ptr<const std::vector<Range>> table{};
  /// The same on the operands' device, as int64 of [entries, 2].
  Tensor bounds{};

 private:
  void own(std::vector<Range> all);
};

}  // namespace shardgrad::detail
