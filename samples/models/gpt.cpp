#include "models/gpt.h"

#include <cmath>

#include "models/checked.h"

namespace samples {
namespace {

constexpr double kDeviation = 0.02;

// Each block adds two terms to the residual stream, whose variance must not grow with depth.
double residual_deviation(const GptConfig& config) {
  return kDeviation / std::sqrt(2 * static_cast<double>(config.layers));
}

}  // namespace

double GptConfig::parameters() const {
  const auto w = static_cast<double>(width);
  const auto h = static_cast<double>(hidden_width());
  const double block = 4 * w * w + 2 * w * h + 9 * w + h;
  return static_cast<double>(vocabulary + context + 2) * w + static_cast<double>(layers) * block;
}

Gpt::Projection::Projection(std::int64_t in, std::int64_t out, double deviation)
    : weight(sg::nn::init::normal_(sg::nn::parameter({in, out}), 0, deviation)),
      bias(sg::nn::parameter(out)) {}

void Gpt::Projection::visit(sg::nn::Visitor& visitor) {
  visitor("weight", weight);
  visitor("bias", bias);
}

Gpt::Block::Block(const GptConfig& config)
    : heads(config.heads),
      dropout(config.dropout),
      attention_norm(config.width, {.eps = config.epsilon}),
      qkv(config.width, 3 * config.width, kDeviation),
      out(config.width, config.width, residual_deviation(config)),
      mlp_norm(config.width, {.eps = config.epsilon}),
      up(config.width, config.hidden_width(), kDeviation),
      down(config.hidden_width(), config.width, residual_deviation(config)) {}

void Gpt::Block::visit(sg::nn::Visitor& visitor) {
  visitor("ln_1", attention_norm);
  visitor("attn.c_attn", qkv);
  visitor("attn.c_proj", out);
  visitor("ln_2", mlp_norm);
  visitor("mlp.c_fc", up);
  visitor("mlp.c_proj", down);
}

sg::Tensor Gpt::Block::attend(const sg::Tensor& x, const sg::Tensor& cache) const {
  std::vector<sg::Tensor> parts = sg::split(qkv(x), x.size(2), 2);
  for (sg::Tensor& part : parts) {
    part = part.reshape({x.size(0), x.size(1), heads, x.size(2) / heads}).transpose(1, 2);
  }
  sg::AttentionOptions options{.dropout_p = is_training() ? dropout : 0, .is_causal = true};
  if (cache.defined()) {
    const std::int64_t all = cache.size(3);
    const std::int64_t past = all - x.size(1);
    for (const int i : {0, 1}) {
      cache[i].slice(2, past).copy_(parts[i + 1]);
      parts[i + 1] = cache[i];
    }
    // A causal mask would line the first query up with the first key. One query sees them all.
    options.is_causal = past == 0;
    if (past > 0 && x.size(1) > 1) {
      options.attn_mask = sg::arange(past, all).unsqueeze(1) >= sg::arange(all);
    }
  }
  const sg::Tensor mixed = sg::scaled_dot_product_attention(parts[0], parts[1], parts[2], options);
  return out(mixed.transpose(1, 2).flatten(2));
}

sg::Tensor Gpt::Block::operator()(const sg::Tensor& x, const sg::Tensor& cache) const {
  const sg::Tensor y = x + sg::dropout(attend(attention_norm(x), cache), dropout, is_training());
  const sg::Tensor hidden = sg::gelu(up(mlp_norm(y)), {.approximate = true});
  return y + sg::dropout(down(hidden), dropout, is_training());
}

Gpt::Gpt(const GptConfig& config)
    : config_(checked(config)),
      tokens_(config.vocabulary, config.width),
      positions_(config.context, config.width),
      norm_(config.width, {.eps = config.epsilon}) {
  sg::nn::init::normal_(tokens_.weight, 0, kDeviation);
  sg::nn::init::normal_(positions_.weight, 0, kDeviation);
  for (std::int64_t i = 0; i < config.layers; ++i) blocks_.emplace_back(config);
}

void Gpt::visit(sg::nn::Visitor& visitor) {
  visitor("transformer.wte", tokens_);
  visitor("transformer.wpe", positions_);
  visitor("transformer.h", blocks_);
  visitor("transformer.ln_f", norm_);
}

std::size_t Gpt::block_bytes() const {
  return blocks_.front().parameters().numel() * sg::element_size(tokens_.weight.dtype());
}

sg::Tensor Gpt::hidden(const sg::Tensor& embeddings) const {
  sg::Tensor x = embeddings + positions_(sg::arange(embeddings.size(1)));
  x = sg::dropout(x, config_.dropout, is_training());
  for (const Block& block : blocks_) x = config_.recompute ? sg::checkpoint(block, x) : block(x);
  return norm_(x);
}

sg::Tensor Gpt::logits(const sg::Tensor& embeddings) const {
  return sg::linear(hidden(embeddings), tokens_.weight);
}

sg::Tensor Gpt::total_loss(const sg::Tensor& embeddings, const sg::Tensor& labels) const {
  return sg::linear_cross_entropy(hidden(embeddings), tokens_.weight, labels,
                                  {.reduction = sg::Reduction::Sum});
}

sg::Tensor Gpt::next_logits(const std::vector<std::int64_t>& ids, KvCache& cache) const {
  const sg::NoGrad unrecorded;
  const std::int64_t length = cache.length + std::ssize(ids);
  sg::Tensor x =
      (embed(sg::from_vector(ids)) + positions_(sg::arange(cache.length, length))).unsqueeze(0);
  const sg::Dims shape{2, 1, config_.heads, config_.context, config_.width / config_.heads};
  for (std::size_t i = 0; i < blocks_.size(); ++i) {
    if (i == cache.blocks.size()) cache.blocks.push_back(sg::zeros(shape, {.dtype = x.dtype()}));
    x = blocks_[i](x, cache.blocks[i].slice(3, 0, length));
  }
  cache.length = length;
  return sg::linear(norm_(x.select(1, -1)), tokens_.weight)[0];
}

GptLoss gpt_loss(const Gpt& model, const sg::Tensor& ids, bool with_penalty) {
  const sg::Tensor embeddings = model.embed(ids.slice(1, 0, -1));
  const sg::Tensor total = model.total_loss(embeddings, ids.slice(1, 1));
  GptLoss loss{total / embeddings.size(1), {}};
  if (with_penalty) {
    // Sequences do not mix, so one pass gives each the gradient of its own loss.
    const sg::Tensor slope = sg::grad(loss.prediction, {embeddings}, {.create_graph = true})[0];
    loss.penalty = slope.to(total.dtype()).square().sum();
  }
  return loss;
}

}  // namespace samples
