#include "shardgrad/nn/models/networks/bert_variant.h"

#include "shardgrad/nn/models/networks/network.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

constexpr std::array<const char*, 8> kDistilledLayers{
    "attention.q_lin", "attention.k_lin", "attention.v_lin", "attention.out_lin",
    "sa_layer_norm",   "ffn.lin1",        "ffn.lin2",        "output_layer_norm"};
constexpr std::array<const char*, 8> kBertLayers{"attention.self.query",
                                                 "attention.self.key",
                                                 "attention.self.value",
                                                 "attention.output.dense",
                                                 "attention.output.LayerNorm",
                                                 "intermediate.dense",
                                                 "output.dense",
                                                 "output.LayerNorm"};

constexpr std::array<BertVariant, 3> kBertVariants{{
    {BertVariant::DistilBert, "distilbert", "DistilBert", "transformer.layer", kDistilledLayers,
     "pre_classifier", "classifier", "dropout", "attention_dropout", "seq_classif_dropout"},
    {BertVariant::Bert, "bert", "Bert", "encoder.layer", kBertLayers, "bert.pooler.dense",
     "classifier", "hidden_dropout_prob", "attention_probs_dropout_prob", "classifier_dropout"},
    {BertVariant::Roberta, "roberta", "Roberta", "encoder.layer", kBertLayers, "classifier.dense",
     "classifier.out_proj", "hidden_dropout_prob", "attention_probs_dropout_prob",
     "classifier_dropout"},
}};

}  // namespace

const BertVariant& BertVariant::of(const Settings& settings) {
  const std::string type = settings.word("model_type", "unstated");
  for (const BertVariant& variant : kBertVariants) {
    if (type == variant.model_type) return variant;
  }
  fail(
      "{}: the architecture is {}, and an encoder or a classifier must be distilbert, bert or "
      "roberta",
      settings.source(), type);
}

models::ModelConfig BertVariant::config(const Settings& settings) const {
  const bool distilled = name == DistilBert;
  settings.one_of(distilled ? "activation" : "hidden_act", {"gelu"});
  if (!distilled) {
    settings.one_of("position_embedding_type", {"absolute"});
    for (const char* key : {"is_decoder", "add_cross_attention"}) settings.require(key, false);
  }
  // For DistilBERT, transformers takes the common names too, in place of its own.
  const auto size = [&](const char* common, const char* own, std::int64_t usual,
                        std::int64_t limit) {
    return settings.size(common, distilled ? settings.size(own, usual, limit) : usual, limit);
  };
  models::ModelConfig config;
  config.model_type = model_type;
  config.vocab_size = settings.size("vocab_size", name == Roberta ? 50265 : 30522);
  config.max_position_embeddings = settings.size("max_position_embeddings", 512);
  config.num_hidden_layers = size("num_hidden_layers", "n_layers", distilled ? 6 : 12, kMostLayers);
  config.hidden_size = size("hidden_size", "dim", 768, kMostSize);
  config.intermediate_size = settings.size(distilled ? "hidden_dim" : "intermediate_size", 3072);
  config.num_attention_heads = size("num_attention_heads", "n_heads", 12, kMostSize);
  config.num_key_value_heads = config.num_attention_heads;
  config.head_dim = head_width(settings, config);
  return config;
}

std::optional<std::int64_t> BertVariant::padding(const Settings& settings) const {
  const models::ModelConfig shape = config(settings);
  if (name != Roberta) return padding_token(settings, shape.vocab_size, 0);
  const std::optional<std::int64_t> id = padding_token(settings, shape.vocab_size, 1);
  if (id >= 0 && id < shape.max_position_embeddings - 1) return id;
  settings.refuse("pad_token_id",
                  "and RoBERTa's positions start after it, so it must be below the last");
}

std::string BertVariant::plain_name(std::string stored) const {
  for (const char* head : {"vocab_", "qa_outputs.", "cls.", "lm_head."}) {
    if (stored.starts_with(head)) return "";
  }
  if (stored.ends_with(".position_ids") || stored.ends_with(".token_type_ids")) return "";
  if (stored.ends_with(".gamma")) stored.replace(stored.rfind('.'), stored.size(), ".weight");
  if (stored.ends_with(".beta")) stored.replace(stored.rfind('.'), stored.size(), ".bias");
  const std::string prefix = text("{}.", model_type);
  return stored.starts_with(prefix) ? stored.substr(prefix.size()) : stored;
}

}  // namespace shardgrad::detail
