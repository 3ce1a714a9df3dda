#include "models/distilbert.h"

#include "models/checked.h"

namespace samples {
namespace {

constexpr sg::nn::LayerNormOptions kNorm{.eps = 1e-12};

sg::nn::Linear initial_linear(std::int64_t in, std::int64_t out) {
  sg::nn::Linear layer(in, out);
  sg::nn::init::normal_(layer.weight, 0, 0.02);
  sg::nn::init::constant_(layer.bias, 0);
  return layer;
}

}  // namespace

double DistilBertConfig::parameters() const {
  const auto w = static_cast<double>(width);
  const auto h = static_cast<double>(hidden);
  const double block = 4 * w * w + 2 * w * h + 9 * w + h;
  const double head = (w + 1) * (w + static_cast<double>(classes));
  return static_cast<double>(vocabulary + context + 2) * w + static_cast<double>(layers) * block +
         head;
}

DistilBert::Block::Block(const DistilBertConfig& config)
    : heads(config.heads),
      attention_dropout(config.attention_dropout),
      query(initial_linear(config.width, config.width)),
      key(initial_linear(config.width, config.width)),
      value(initial_linear(config.width, config.width)),
      out(initial_linear(config.width, config.width)),
      attention_norm(config.width, kNorm),
      up(initial_linear(config.width, config.hidden)),
      down(initial_linear(config.hidden, config.width)),
      dropout(config.dropout),
      output_norm(config.width, kNorm) {}

void DistilBert::Block::visit(sg::nn::Visitor& visitor) {
  visitor("attention.q_lin", query);
  visitor("attention.k_lin", key);
  visitor("attention.v_lin", value);
  visitor("attention.out_lin", out);
  visitor("sa_layer_norm", attention_norm);
  visitor("ffn.lin1", up);
  visitor("ffn.lin2", down);
  visitor("ffn.dropout", dropout);
  visitor("output_layer_norm", output_norm);
}

sg::Tensor DistilBert::Block::operator()(const sg::Tensor& x, const sg::Tensor& mask) const {
  const auto by_head = [&](const sg::nn::Linear& projection) {
    return projection(x).reshape({x.size(0), x.size(1), heads, x.size(2) / heads}).transpose(1, 2);
  };
  const sg::Tensor q = by_head(query);
  const sg::Tensor k = by_head(key);
  const sg::Tensor v = by_head(value);
  const sg::Tensor mixed = sg::scaled_dot_product_attention(
      q, k, v, {.attn_mask = mask, .dropout_p = is_training() ? attention_dropout : 0});
  const sg::Tensor y = attention_norm(x + out(mixed.transpose(1, 2).flatten(2)));
  return output_norm(y + dropout(down(sg::gelu(up(y)))));
}

DistilBert::DistilBert(const DistilBertConfig& config)
    : config_(checked(config)),
      words_(config.vocabulary, config.width),
      positions_(config.context, config.width),
      norm_(config.width, kNorm),
      dropout_(config.dropout),
      pre_classifier_(initial_linear(config.width, config.width)),
      classifier_dropout_(config.classifier_dropout),
      classifier_(initial_linear(config.width, config.classes)) {
  sg::nn::init::normal_(words_.weight, 0, 0.02);
  sg::nn::init::normal_(positions_.weight, 0, 0.02);
  for (std::int64_t i = 0; i < config.layers; ++i) blocks_.emplace_back(config);
}

void DistilBert::visit(sg::nn::Visitor& visitor) {
  visitor("distilbert.embeddings.word_embeddings", words_);
  visitor("distilbert.embeddings.position_embeddings", positions_);
  visitor("distilbert.embeddings.LayerNorm", norm_);
  visitor("distilbert.embeddings.dropout", dropout_);
  visitor("distilbert.transformer.layer", blocks_);
  visitor("pre_classifier", pre_classifier_);
  visitor("dropout", classifier_dropout_);
  visitor("classifier", classifier_);
}

std::size_t DistilBert::block_bytes() const {
  return blocks_.front().parameters().numel() * sg::element_size(words_.weight.dtype());
}

sg::Tensor DistilBert::words(const sg::Tensor& ids) const {
  const sg::Tensor vectors = words_(ids);
  return config_.padding
             ? sg::where((ids == *config_.padding).unsqueeze(-1), vectors.detach(), vectors)
             : vectors;
}

sg::Tensor DistilBert::embed(const sg::Tensor& words) const {
  return dropout_(norm_(words + positions_(sg::arange(words.size(1)))));
}

sg::Tensor DistilBert::classify(sg::Tensor embedded, const sg::Tensor& mask) const {
  const sg::Tensor keys = mask.defined() ? mask.unsqueeze(1).unsqueeze(1) : mask;
  for (const Block& block : blocks_) {
    const auto apply = [&block, keys](const sg::Tensor& x) { return block(x, keys); };
    embedded = config_.recompute ? sg::checkpoint(apply, embedded) : apply(embedded);
  }
  return classifier_(classifier_dropout_(sg::relu(pre_classifier_(embedded.select(1, 0)))));
}

sg::Tensor classifier_loss(const DistilBert& model, const LabelledBatch& batch,
                           const ClassifierLossOptions& options) {
  const sg::Tensor embedded = model.embed(model.words(batch.ids));
  const sg::Tensor logits = model.classify(embedded, batch.mask);
  sg::Tensor loss = options.softmax ? sg::cross_entropy(logits, batch.labels)
                                    : sg::binary_cross_entropy_with_logits(
                                          logits.select(1, 1), batch.labels.to(logits.dtype()));
  if (options.penalty == 0) return loss;
  const sg::Tensor x = batch.scales.reshape({-1, 1, 1}) * embedded;
  const sg::Tensor slope =
      sg::grad(model.classify(model.embed(x)).sum(), {x}, {.create_graph = true})[0];
  return loss + options.penalty * (slope.norm(2, 1) - 1).square().mean();
}

}  // namespace samples
