#include "shardgrad/nn/layers.h"

#include <cmath>

#include "shardgrad/autograd/ops/index.h"
#include "shardgrad/autograd/ops/matmul.h"
#include "shardgrad/autograd/ops/normalization.h"
#include "shardgrad/autograd/ops/random.h"
#include "shardgrad/nn/init.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::nn {

Linear::Linear(std::int64_t in_features, std::int64_t out_features, LinearOptions options) {
  const double bound = in_features > 0 ? 1 / std::sqrt(static_cast<double>(in_features)) : 0;
  weight = init::uniform_(parameter({out_features, in_features}), -bound, bound);
  if (options.bias) bias = init::uniform_(parameter(out_features), -bound, bound);
}

void Linear::visit(Visitor& visitor) {
  visitor("weight", weight);
  visitor("bias", bias);
}

Tensor Linear::operator()(const Tensor& x) const { return linear(x, weight, bias); }

Embedding::Embedding(std::int64_t num_embeddings, std::int64_t embedding_dim)
    : weight(init::normal_(parameter({num_embeddings, embedding_dim}))) {}

void Embedding::visit(Visitor& visitor) { visitor("weight", weight); }

Tensor Embedding::operator()(const Tensor& indices) const { return embedding(indices, weight); }

LayerNorm::LayerNorm(const Dims& normalized_shape, LayerNormOptions options)
    : normalized_shape_(normalized_shape), eps_(options.eps) {
  if (!options.elementwise_affine) return;
  weight = init::constant_(parameter(normalized_shape), 1);
  if (options.bias) bias = parameter(normalized_shape);
}

void LayerNorm::visit(Visitor& visitor) {
  visitor("weight", weight);
  visitor("bias", bias);
}

Tensor LayerNorm::operator()(const Tensor& x) const {
  return layer_norm(x, normalized_shape_, weight, bias, eps_);
}

RMSNorm::RMSNorm(const Dims& normalized_shape, RMSNormOptions options)
    : normalized_shape_(normalized_shape), eps_(options.eps) {
  if (options.elementwise_affine) weight = init::constant_(parameter(normalized_shape), 1);
}

void RMSNorm::visit(Visitor& visitor) { visitor("weight", weight); }

Tensor RMSNorm::operator()(const Tensor& x) const {
  return rms_norm(x, normalized_shape_, weight, eps_);
}

GroupNorm::GroupNorm(std::int64_t num_groups, std::int64_t num_channels, GroupNormOptions options)
    : groups_(num_groups), eps_(options.eps) {
  if (num_groups < 1 || num_channels % num_groups != 0) {
    detail::fail("GroupNorm: {} channels do not split into {} groups", num_channels, num_groups);
  }
  if (!options.affine) return;
  weight = init::constant_(parameter(num_channels), 1);
  bias = parameter(num_channels);
}

void GroupNorm::visit(Visitor& visitor) {
  visitor("weight", weight);
  visitor("bias", bias);
}

Tensor GroupNorm::operator()(const Tensor& x) const {
  return group_norm(x, groups_, weight, bias, eps_);
}

Dropout::Dropout(double p) : p_(p) {
  if (!(p >= 0 && p <= 1)) detail::fail("Dropout: the probability {} is not between 0 and 1", p);
}

Tensor Dropout::operator()(const Tensor& x) const { return dropout(x, p_, is_training()); }

}  // namespace shardgrad::nn
