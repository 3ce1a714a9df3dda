#pragma once

#include "shardgrad/autograd/tensor.h"

namespace shardgrad {

/// Options of `scaled_dot_product_attention`.
struct AttentionOptions {
  /// Broadcasts to [..., queries, keys]. Bools say which pairs take part; numbers are added.
  Tensor attn_mask{};
  /// The probability of dropping each attention weight.
  double dropout_p = 0;
  /// Whether query i sees only keys 0 to i.
  bool is_causal = false;
  /// What scores are multiplied by; by default 1 / √width.
  std::optional<double> scale{};
};

/// softmax(scale query keyᵀ) value, for tensors of [..., positions, width]. A query that sees no
/// key gives zeros. For [batch, heads, positions, width] with no mask and no dropout, the graph
/// keeps no scores.
Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options = {});

}  // namespace shardgrad
