#include "shardgrad/nn/models/networks/bert.h"

#include <algorithm>
#include "shardgrad/autograd/ops/activation.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/compare.h"
#include "shardgrad/autograd/ops/create.h"
#include "shardgrad/autograd/ops/random.h"
#include "shardgrad/autograd/ops/reduce.h"
#include "shardgrad/autograd/recompute/transient.h"
#include "shardgrad/nn/init.h"
#include "shardgrad/nn/models/folder/labels.h"
#include "shardgrad/nn/models/folder/weights.h"
#include "shardgrad/nn/models/layers/attention.h"

namespace shardgrad::detail {
Bert::Block::Block(const Bert& model)
    : variant(model.variant_),
      heads(model.config_.num_attention_heads),
      attention_dropout(model.dropout_rate(variant->attention_dropout, 0.1)),
      output_dropout(model.embedding_dropout_),
      query(model.new_projection(model.config_.hidden_size, model.config_.hidden_size)),
      key(model.new_projection(model.config_.hidden_size, model.config_.hidden_size)),
      value(model.new_projection(model.config_.hidden_size, model.config_.hidden_size)),
      out(model.new_projection(model.config_.hidden_size, model.config_.hidden_size)),
      attention_norm(model.new_norm()),
      up(model.new_projection(model.config_.hidden_size, model.config_.intermediate_size)),
      down(model.new_projection(model.config_.intermediate_size, model.config_.hidden_size)),
      output_norm(model.new_norm()) {}

void Bert::Block::visit(nn::Visitor& visitor) {
  const std::array<nn::Module*, 8> layers{&query,          &key, &value, &out,
                                          &attention_norm, &up,  &down,  &output_norm};
  for (std::size_t i = 0; i < layers.size(); ++i) visitor(variant->layers[i], *layers[i]);
}

Tensor Bert::Block::operator()(const Tensor& x, AttentionOptions sight,
                               const std::optional<FirstTokens>& only) const {
  const Tensor q = split_heads(query(x), heads);
  const Tensor k = split_heads(key(x), heads);
  const Tensor v = split_heads(value(x), heads);
  sight.dropout_p = is_training() ? attention_dropout : 0;
  const Tensor mixed = attend(q, k, v, sight);
  const auto wanted = [&](const Tensor& all) { return only ? (*only)(all) : all; };
  const bool distilled = variant->name == BertVariant::DistilBert;
  const Tensor y = attention_norm(out(wanted(mixed), {wanted(x), distilled ? 0 : output_dropout}));
  const Tensor mlp = with_transient([](auto in) { return gelu(in[0]); }, {up(y)},
                                    [&](const Tensor& h) { return down(h); });
  if (!is_training() || output_dropout == 0) return output_norm(y + mlp);
  // Stopped runs of DistilBERT go on with the elements that a whole row's dropout takes.
  const bool by_row = distilled && mlp.size(0) == x.size(0);
  return output_norm(y + (by_row ? wanted(dropout(mlp.expand(x.shape()), output_dropout))
                                 : dropout(mlp, output_dropout)));
}

Bert::Head::Head(const Bert& model, std::int64_t classes)
    : variant(model.variant_),
      inner(model.pooler_ ? std::nullopt
                          : std::optional(model.new_projection(model.config_.hidden_size,
                                                               model.config_.hidden_size))),
      out(model.new_projection(model.config_.hidden_size, classes)) {
  to(model.dtype());
  to(model.device());
}

void Bert::Head::visit(nn::Visitor& visitor) {
  if (inner) visitor(variant->head_inner, *inner);
  visitor(variant->head_output, out);
}

std::unique_ptr<Bert> Bert::fresh(const Settings& settings, Role role,
                                  const models::ModelOptions& options) {
  // Such a table is stored like any other, so only a new model would have to compute it.
  settings.require("sinusoidal_pos_embds", false);
  return std::make_unique<Bert>(settings, role, options);
}

Bert::Bert(const Settings& settings, Role role, const models::ModelOptions& options)
    : Bert(BertVariant::of(settings), settings, role, options) {}

Bert::Bert(const BertVariant& variant, const Settings& settings, Role role,
           const models::ModelOptions& options)
    : Network(settings, variant.config(settings), options, variant.padding(settings)),
      variant_(&variant),
      role_(role),
      embedding_dropout_(dropout_rate(variant.dropout, 0.1)),
      head_dropout_(dropout_rate(variant.head_dropout, variant.name == BertVariant::DistilBert
                                                           ? 0.2
                                                           : embedding_dropout_)),
      positions_(config_.max_position_embeddings, config_.hidden_size),
      norm_(new_norm()) {
  const double deviation = settings.positive("initializer_range", 0.02);
  for (const nn::Embedding& table : {tokens_, positions_}) {
    nn::init::normal_(table.weight, 0, deviation);
  }
  for (std::int64_t i = 0; i < config_.num_hidden_layers; ++i) blocks_.emplace_back(*this);
  if (variant.name != BertVariant::DistilBert) {
    token_types_ = settings.size("type_vocab_size", 2);
    nn::init::normal_(types_.emplace(token_types_, config_.hidden_size).weight, 0, deviation);
    if (variant.name == BertVariant::Bert || role == Role::Encoder) {
      pooler_ = new_projection(config_.hidden_size, config_.hidden_size);
    }
  }
  if (variant.name == BertVariant::Roberta) config_.max_position_embeddings -= *padding_ + 1;
  finish(options.dtype);
}

Projection Bert::new_projection(std::int64_t in, std::int64_t out) const {
  return {in, out, {.deviation = settings_.positive("initializer_range", 0.02)}};
}

nn::LayerNorm Bert::new_norm() const {
  const bool is_fixed = variant_->name == BertVariant::DistilBert;
  return nn::LayerNorm(config_.hidden_size,
                       {.eps = is_fixed ? 1e-12 : settings_.probability("layer_norm_eps", 1e-12)});
}

std::string Bert::prefix() const {
  return role_ == Role::Classifier ? config_.model_type + "." : "";
}

void Bert::visit(nn::Visitor& visitor) {
  visitor(prefix() + "embeddings.word_embeddings", tokens_);
  visitor(prefix() + "embeddings.position_embeddings", positions_);
  if (types_) visitor(prefix() + "embeddings.token_type_embeddings", *types_);
  visitor(prefix() + "embeddings.LayerNorm", norm_);
  visitor(prefix() + variant_->blocks, blocks_);
  if (pooler_) visitor(prefix() + "pooler.dense", *pooler_);
  if (head_) visitor("", *head_);
}

std::vector<Projection*> Bert::projections() {
  std::vector<Projection*> all;
  for (Block& b : blocks_) {
    all.insert(all.end(), {&b.query, &b.key, &b.value, &b.out, &b.up, &b.down});
  }
  if (pooler_) all.push_back(&*pooler_);
  return all;
}

Files Bert::files() const {
  Settings config = exported(
      text("{}{}", variant_->architecture, head_ ? "ForSequenceClassification" : "Model").c_str());
  if (head_) write_labels(config, labels_);
  return {{kConfigFile, config.dump()}};
}

std::string Bert::classifier_output() const {
  return role_ == Role::Classifier ? variant_->head_output : "";
}

std::vector<std::string> Bert::classifier_modules() const {
  if (variant_->name == BertVariant::DistilBert) return {"pre_classifier", "classifier"};
  if (variant_->name == BertVariant::Bert && !pooler_) return {"pooler", "classifier"};
  return {"classifier"};
}

Parameters Bert::classifier() const { return head_ ? head_->parameters() : Parameters(); }

void Bert::new_classifier(const std::vector<std::string>& labels) {
  head_ = Head(*this, std::ssize(labels));
  labels_ = labels;
}

void Bert::load(const std::filesystem::path& folder) {
  const Weights all = weights_in(folder, true, true);
  if (!all.has(prefix() + "pooler.dense.bias")) pooler_.reset();
  // The heads that classify tokens or choices have the same names.
  const Settings::Words saved_by = settings_.words("architectures");
  const bool is_other = std::any_of(saved_by.begin(), saved_by.end(), [](const std::string& name) {
    return name.ends_with("ForTokenClassification") || name.ends_with("ForMultipleChoice");
  });
  const auto classes = all.shape_of(classifier_output() + ".bias");
  if (!is_other && classes && classes->size() == 1 &&
      all.has(text("{}.bias", variant_->head_inner))) {
    new_classifier(read_labels(settings_, classes->front()));
  }
  weights_in(folder).back(parameters());
  origin = folder;
  mark_base();
}

Weights Bert::weights_in(const std::filesystem::path& folder) const {
  return weights_in(folder, head_.has_value(), pooler_.has_value());
}

Weights Bert::weights_in(const std::filesystem::path& folder, bool head, bool pooler) const {
  return {folder / kWeightsFile, "pytorch_model.bin",
          [head, pooler, variant = variant_, before = prefix()](const std::string& stored) {
            const std::string name = variant->plain_name(stored);
            if (name.starts_with("classifier.") || name.starts_with("pre_classifier.")) {
              return head ? name : "";
            }
            return name.empty() || (!pooler && name.starts_with("pooler.")) ? "" : before + name;
          }};
}

// RoBERTa counts from after the padding token's id, which is the position of every such token.
Tensor Bert::position_vectors(const Tensor& input, const BatchLayout& layout) const {
  if (variant_->name != BertVariant::Roberta) return positions_(layout.places());
  if (!layout.starts_at_zero()) {
    fail("{}: a text's position_ids must start at 0, to which the model adds RoBERTa's own offset",
         layout.op());
  }
  if (layout.is_given() || input.dtype() != DType::Int64) {
    return positions_(layout.places() + (*padding_ + 1));
  }
  const Tensor counts =
      logical_and(input != *padding_,
                  arange(input.size(1), {.device = input.device()}) >= layout.leading_padding());
  return look_up(positions_, where(counts, cumsum(counts, 1), 0) + *padding_, padding_);
}

Tensor Bert::embedding_output(const Tensor& input, const BatchLayout& layout) const {
  Tensor x = embeddings_of(input);
  if (types_) {
    const Tensor& given = layout.token_types;
    x = x + (*types_)(given.defined() ? given : full({x.size(0), 1}, 0, {.device = x.device()}));
  }
  return dropout(norm_(x + position_vectors(input, layout)), embedding_dropout_, is_training());
}

Tensor Bert::hidden(const Tensor& input, const BatchLayout& layout,
                    std::vector<Tensor>* earlier) const {
  Tensor x = embedding_output(input, layout);
  const AttentionOptions sight = layout.sight();
  for (const Block& block : blocks_) x = run(block, x, earlier, sight, std::nullopt);
  return x;
}

Tensor Bert::classify(Tensor x, const BatchLayout& layout) const {
  const AttentionOptions sight = layout.sight();
  for (const Block& block : blocks_) {
    x = run(block, x, nullptr, sight,
            &block == &blocks_.back() ? std::optional(layout.first_tokens()) : std::nullopt);
  }
  return logits(x);
}

Tensor Bert::logits(const Tensor& first) const {
  if (!head_) fail("SequenceClassifier: the folder had no classifier; call new_head first");
  const bool drops_twice = is_training() && variant_->name == BertVariant::Roberta;
  const Tensor x =
      (pooler_ ? *pooler_ : *head_->inner)(dropout(first.select(1, 0), head_dropout_, drops_twice));
  return head_->out(dropout(variant_->name == BertVariant::DistilBert ? relu(x) : tanh(x),
                            head_dropout_, is_training()));
}

Tensor Bert::pooled(const Tensor& first) const {
  if (!pooler_) fail("pooler_output: this {} has no pooler", config_.model_type);
  return tanh((*pooler_)(first.select(1, 0)));
}

}  // namespace shardgrad::detail
