#include "shardgrad/nn/multihead_attention.h"

#include <cmath>

#include "shardgrad/autograd/engine/tensor_impl.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/attention.h"
#include "shardgrad/autograd/ops/compare.h"
#include "shardgrad/autograd/ops/join.h"
#include "shardgrad/autograd/ops/matmul.h"
#include "shardgrad/nn/init.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::nn {

using namespace detail;

namespace {

constexpr const char* kMultihead = "MultiheadAttention";

std::int64_t checked_width(std::int64_t embed_dim, std::int64_t heads) {
  if (heads < 1 || embed_dim < 1 || embed_dim % heads != 0) {
    fail("{}: a width of {} does not split into {} heads", kMultihead, embed_dim, heads);
  }
  return embed_dim;
}

Tensor as_addend(const Tensor& mask) {
  if (mask.dtype() == DType::Int64) fail("{}: a mask is int64, not bool or floating", kMultihead);
  return mask.dtype() == DType::Bool ? where(mask, -INFINITY, 0.0) : mask;
}

/// The masks as one addend to scores of [batch, heads, queries, keys]; undefined for none.
Tensor combined(const AttentionMasks& masks, const Dims& scores) {
  Tensor addend;
  if (const Tensor& mask = masks.attn_mask; mask.defined()) {
    const Dims shared{scores[2], scores[3]};
    const Dims by_head{scores[0] * scores[1], scores[2], scores[3]};
    if (mask.shape() != shared && mask.shape() != by_head) {
      fail("{}: attn_mask has shape {}, not {} or {}", kMultihead, mask.shape(), shared, by_head);
    }
    addend = as_addend(mask.dim() == 2 ? mask : mask.reshape(scores));
  }
  if (const Tensor& mask = masks.key_padding_mask; mask.defined()) {
    if (const Dims expected{scores[0], scores[3]}; mask.shape() != expected) {
      fail("{}: key_padding_mask has shape {}, not {}", kMultihead, mask.shape(), expected);
    }
    const Tensor padding = as_addend(mask.reshape({scores[0], 1, 1, scores[3]}));
    addend = addend.defined() ? addend + padding : padding;
  }
  return addend;
}

}  // namespace

MultiheadAttention::MultiheadAttention(std::int64_t embed_dim, std::int64_t num_heads,
                                       MultiheadAttentionOptions options)
    : out_proj(checked_width(embed_dim, num_heads), embed_dim, {.bias = options.bias}),
      heads_(num_heads),
      dropout_(options.dropout) {
  if (!(dropout_ >= 0 && dropout_ <= 1)) {
    fail("{}: the dropout probability {} is not between 0 and 1", kMultihead, dropout_);
  }
  in_proj_weight = init::xavier_uniform_(parameter({3 * embed_dim, embed_dim}));
  if (!options.bias) return;
  in_proj_bias = parameter(3 * embed_dim);
  init::constant_(out_proj.bias, 0);
}

void MultiheadAttention::visit(Visitor& visitor) {
  visitor("in_proj_weight", in_proj_weight);
  visitor("in_proj_bias", in_proj_bias);
  visitor("out_proj", out_proj);
}

Tensor MultiheadAttention::operator()(const Tensor& query, const Tensor& key, const Tensor& value,
                                      const AttentionMasks& masks) const {
  const std::int64_t width = in_proj_weight.size(1);
  std::vector<Tensor> parts{query, key, value};
  for (const Tensor& x : parts) floating_array_of(kMultihead, x);
  if (query.dim() != 3 || key.dim() != 3 || key.shape() != value.shape() ||
      key.size(0) != query.size(0) || query.size(2) != width || key.size(2) != width) {
    fail("{}: a query of {}, a key of {} and a value of {} are not [batch, positions, {}] alike",
         kMultihead, query.shape(), key.shape(), value.shape(), width);
  }
  if (query.is_same(key) && key.is_same(value)) {
    parts = split(linear(query, in_proj_weight, in_proj_bias), width, -1);
  } else {
    const std::vector<Tensor> weights = split(in_proj_weight, width);
    const std::vector<Tensor> biases =
        in_proj_bias.defined() ? split(in_proj_bias, width) : std::vector<Tensor>(3);
    for (std::size_t i = 0; i < 3; ++i) parts[i] = linear(parts[i], weights[i], biases[i]);
  }
  for (Tensor& x : parts) {
    x = x.reshape({x.size(0), x.size(1), heads_, width / heads_}).transpose(1, 2);
  }
  const Tensor read = scaled_dot_product_attention(
      parts[0], parts[1], parts[2],
      {.attn_mask = combined(masks, {query.size(0), heads_, query.size(1), key.size(1)}),
       .dropout_p = is_training() ? dropout_ : 0,
       .is_causal = masks.is_causal});
  return out_proj(read.transpose(1, 2).flatten(2));
}

}  // namespace shardgrad::nn
