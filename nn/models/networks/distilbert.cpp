#include "shardgrad/nn/models/networks/distilbert.h"

#include "shardgrad/autograd/ops/activation.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/compare.h"
#include "shardgrad/autograd/ops/create.h"
#include "shardgrad/autograd/ops/index.h"
#include "shardgrad/autograd/ops/random.h"
#include "shardgrad/autograd/recompute/transient.h"
#include "shardgrad/nn/init.h"
#include "shardgrad/nn/models/folder/labels.h"
#include "shardgrad/nn/models/folder/weights.h"
#include "shardgrad/nn/models/layers/attention.h"

namespace shardgrad::detail {
namespace {

constexpr nn::LayerNormOptions kNorm{.eps = 1e-12};

models::ModelConfig distilbert_config(const Settings& settings) {
  if (const std::string type = settings.word("model_type", "unstated"); type != "distilbert") {
    fail("{}: the architecture is {}, and a classifier must be distilbert", settings.source(),
         type);
  }
  settings.one_of("activation", {"gelu"});
  models::ModelConfig config;
  config.model_type = "distilbert";
  config.vocab_size = settings.size("vocab_size", 30522);
  config.max_position_embeddings = settings.size("max_position_embeddings", 512);
  // transformers takes its common names too, in place of this architecture's own.
  config.num_hidden_layers =
      settings.size("num_hidden_layers", settings.size("n_layers", 6, kMostLayers), kMostLayers);
  config.hidden_size = settings.size("hidden_size", settings.size("dim", 768));
  config.intermediate_size = settings.size("hidden_dim", 3072);
  config.num_attention_heads = settings.size("num_attention_heads", settings.size("n_heads", 12));
  config.num_key_value_heads = config.num_attention_heads;
  config.head_dim = head_width(settings, config);
  return config;
}

bool is_in_head(const std::string& name) {
  return name.starts_with("classifier.") || name.starts_with("pre_classifier.");
}

/// The name in the model of a tensor in a published file, or "" to pass it over.
std::string own_name(std::string name) {
  if (is_in_head(name)) return name;
  // Other tasks' heads, and a buffer.
  if (name.starts_with("vocab_") || name.starts_with("qa_outputs.") ||
      name.ends_with(".position_ids")) {
    return "";
  }
  if (name.ends_with(".gamma")) name.replace(name.rfind('.'), name.size(), ".weight");
  if (name.ends_with(".beta")) name.replace(name.rfind('.'), name.size(), ".bias");
  return with_prefix("distilbert.", name);
}

}  // namespace

DistilBert::Block::Block(const DistilBert& model)
    : heads(model.config_.num_attention_heads),
      attention_dropout(model.dropout_rate("attention_dropout", 0.1)),
      output_dropout(model.embedding_dropout_),
      query(model.new_projection(model.config_.hidden_size, model.config_.hidden_size)),
      key(model.new_projection(model.config_.hidden_size, model.config_.hidden_size)),
      value(model.new_projection(model.config_.hidden_size, model.config_.hidden_size)),
      out(model.new_projection(model.config_.hidden_size, model.config_.hidden_size)),
      attention_norm(model.config_.hidden_size, kNorm),
      up(model.new_projection(model.config_.hidden_size, model.config_.intermediate_size)),
      down(model.new_projection(model.config_.intermediate_size, model.config_.hidden_size)),
      output_norm(model.config_.hidden_size, kNorm) {}

void DistilBert::Block::visit(nn::Visitor& visitor) {
  visitor("attention.q_lin", query);
  visitor("attention.k_lin", key);
  visitor("attention.v_lin", value);
  visitor("attention.out_lin", out);
  visitor("sa_layer_norm", attention_norm);
  visitor("ffn.lin1", up);
  visitor("ffn.lin2", down);
  visitor("output_layer_norm", output_norm);
}

Tensor DistilBert::Block::operator()(const Tensor& x, const Tensor& keys, bool first_only) const {
  const Tensor q = split_heads(query(x), heads);
  const Tensor k = split_heads(key(x), heads);
  const Tensor v = split_heads(value(x), heads);
  const Tensor mixed =
      attend(q, k, v, {.attn_mask = keys, .dropout_p = is_training() ? attention_dropout : 0});
  const Tensor starts =
      first_only && keys.defined()
          ? (leading_padding(keys) == arange(x.size(1), {.device = x.device()})).unsqueeze(2)
          : Tensor();
  const auto wanted = [&](const Tensor& all) {
    if (starts.defined()) return where(starts, all, 0).sum(1, true);
    return first_only ? all.slice(1, 0, 1) : all;
  };
  const Tensor y = attention_norm(out(wanted(mixed), {wanted(x)}));
  const Tensor mlp = with_transient([](auto in) { return gelu(in[0]); }, {up(y)},
                                    [&](const Tensor& h) { return down(h); });
  // This dropout takes the same elements of a position, whether or not the others are wanted.
  const bool drops = is_training() && output_dropout > 0;
  return output_norm(y + (drops ? wanted(dropout(mlp.expand(x.shape()), output_dropout)) : mlp));
}

DistilBert::Head::Head(const DistilBert& model, std::int64_t classes)
    : inner(model.new_projection(model.config_.hidden_size, model.config_.hidden_size)),
      out(model.new_projection(model.config_.hidden_size, classes)) {
  to(model.dtype());
  to(model.device());
}

void DistilBert::Head::visit(nn::Visitor& visitor) {
  visitor("pre_classifier", inner);
  visitor("classifier", out);
}

DistilBert::DistilBert(const Settings& settings, const models::ModelOptions& options)
    : Network(settings, distilbert_config(settings), options,
              padding_token(settings, settings.size("vocab_size", 30522), 0)),
      embedding_dropout_(dropout_rate("dropout", 0.1)),
      head_dropout_(dropout_rate("seq_classif_dropout", 0.2)),
      positions_(config_.max_position_embeddings, config_.hidden_size),
      norm_(config_.hidden_size, kNorm) {
  for (const nn::Embedding& table : {tokens_, positions_}) {
    nn::init::normal_(table.weight, 0, settings.positive("initializer_range", 0.02));
  }
  for (std::int64_t i = 0; i < config_.num_hidden_layers; ++i) blocks_.emplace_back(*this);
  finish(options.dtype);
}

Projection DistilBert::new_projection(std::int64_t in, std::int64_t out) const {
  return {in, out, {.deviation = settings_.positive("initializer_range", 0.02)}};
}

void DistilBert::visit(nn::Visitor& visitor) {
  visitor("distilbert.embeddings.word_embeddings", tokens_);
  visitor("distilbert.embeddings.position_embeddings", positions_);
  visitor("distilbert.embeddings.LayerNorm", norm_);
  visitor("distilbert.transformer.layer", blocks_);
  if (head_) visitor("", *head_);
}

std::vector<Projection*> DistilBert::projections() {
  std::vector<Projection*> all;
  for (Block& b : blocks_) {
    all.insert(all.end(), {&b.query, &b.key, &b.value, &b.out, &b.up, &b.down});
  }
  return all;
}

Files DistilBert::files() const {
  Settings config = exported(head_ ? "DistilBertForSequenceClassification" : "DistilBertModel");
  if (head_) write_labels(config, labels_);
  return {{kConfigFile, config.dump()}};
}

Parameters DistilBert::classifier() const { return head_ ? head_->parameters() : Parameters(); }

void DistilBert::new_classifier(const std::vector<std::string>& labels) {
  head_ = Head(*this, std::ssize(labels));
  labels_ = labels;
}

void DistilBert::load(const std::filesystem::path& folder) {
  Weights weights = weights_in(folder);
  const auto classes = weights.shape_of("classifier.bias");
  if (classes && classes->size() == 1 && weights.shape_of("pre_classifier.bias")) {
    new_classifier(read_labels(settings_, classes->front()));
  } else {  // A classifier of tokens has that name too.
    weights = {folder / kWeightsFile, "",
               [](const std::string& name) { return is_in_head(name) ? "" : own_name(name); }};
  }
  weights.back(parameters());
  origin = folder;
  mark_base();
}

Weights DistilBert::weights_in(const std::filesystem::path& folder) const {
  return {folder / kWeightsFile, "pytorch_model.bin", own_name};
}

Tensor DistilBert::embedding_output(const Tensor& x, const Tensor& keys) const {
  const Tensor placed = x + positions_(positions_of(x, keys));
  return dropout(norm_(placed), embedding_dropout_, is_training());
}

Tensor DistilBert::classify(Tensor x, const Tensor& keys) const {
  if (!head_) fail("SequenceClassifier: the folder had no classifier; call new_head first");
  for (const Block& block : blocks_) x = run(block, x, keys, &block == &blocks_.back());
  return head_->out(dropout(relu(head_->inner(x.select(1, 0))), head_dropout_, is_training()));
}

}  // namespace shardgrad::detail
