#pragma once

#include "shardgrad/nn/layers.h"

namespace shardgrad::nn {

/// Options of `MultiheadAttention`.
struct MultiheadAttentionOptions {
  double dropout = 0;  ///< The probability of dropping each attention weight in training.
  bool bias = true;    ///< Whether the projections have biases.
};

/// What `MultiheadAttention` hides. All that are given apply. Numbers are added to the scores, and
/// as in PyTorch's module a true bool *hides*, the reverse of `scaled_dot_product_attention`.
struct AttentionMasks {
  Tensor key_padding_mask{};  ///< [batch, keys].
  Tensor attn_mask{};         ///< [queries, keys], or [batch × heads, queries, keys].
  bool is_causal = false;     ///< Whether query i sees only keys 0 to i.
};

/// Attention with several heads, on sequences of [batch, positions, embed_dim].
class MultiheadAttention : public Module {
 public:
  /// The input projection starts as Xavier's uniform, and the biases at 0.
  MultiheadAttention(std::int64_t embed_dim, std::int64_t num_heads,
                     MultiheadAttentionOptions options = {});

  void visit(Visitor& visitor) override;
  /// What each query reads from the values, in the query's shape.
  Tensor operator()(const Tensor& query, const Tensor& key, const Tensor& value,
                    const AttentionMasks& masks = {}) const;
  /// Self-attention.
  Tensor operator()(const Tensor& x, const AttentionMasks& masks = {}) const {
    return (*this)(x, x, x, masks);
  }

  Tensor in_proj_weight;  ///< [3 × embed_dim, embed_dim], for queries, keys and values.
  Tensor in_proj_bias;    ///< [3 × embed_dim], or undefined.
  Linear out_proj;        ///< Mixes the heads.

 private:
  std::int64_t heads_;
  double dropout_;
};

}  // namespace shardgrad::nn
