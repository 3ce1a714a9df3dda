#include "shardgrad/nn/models/networks/network.h"

#include "shardgrad/autograd/forward/level.h"
#include "shardgrad/autograd/ops/compare.h"
#include "shardgrad/autograd/ops/join.h"
#include "shardgrad/autograd/writes/update.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {

Network::Network(Settings settings, models::ModelConfig config, const models::ModelOptions& options,
                 std::optional<std::int64_t> padding)
    : settings_(std::move(settings)),
      config_(std::move(config)),
      options_(options),
      tokens_(config_.vocab_size, config_.hidden_size),
      padding_(padding) {
  if (settings_.is_in_use("quantization_config")) {
    settings_.refuse("quantization_config", "and only floating weights are supported");
  }
  if (const double p = options.dropout.value_or(0); !(p >= 0 && p <= 1)) {
    fail("a model's dropout is {}, and must be from 0 to 1", p);
  }
}

void Network::finish(DType dtype) {
  double count = 0;
  for (const auto& [name, tensor] : parameters()) count += static_cast<double>(tensor.numel());
  if (count > kMostParameters) {
    fail("{} layers of width {} make {:.3g} parameters, over the limit of {:g}; lower either",
         config_.num_hidden_layers, config_.hidden_size, count, kMostParameters);
  }
  to(dtype);
}

double Network::dropout_rate(const char* key, double fallback) const {
  return options_.dropout.value_or(settings_.probability(key, fallback));
}

Settings Network::exported(const char* architecture) const {
  Settings config = settings_;
  config.set("architectures", Settings::Words{architecture});
  config.set("dtype", std::string(to_string(dtype())));
  config.erase("torch_dtype");
  return config;
}

Tensor Network::embed(const Tensor& ids) const { return look_up(tokens_, ids, padding_); }

Tensor Network::embeddings_of(const Tensor& input) const {
  return input.dtype() == DType::Int64 ? embed(input) : input;
}

void Network::check_input(const char* op, const Tensor& x) const {
  if (array_of(op, x).dtype() == DType::Int64 && x.dim() == 2) return;
  if (x.dtype() == dtype() && x.dim() == 3 && x.size(2) == config_.hidden_size) return;
  fail(
      "{}: the input is {} of {}; give int64 ids of [batch, positions], or {} embeddings of "
      "[batch, positions, {}]",
      op, x.dtype(), x.shape(), dtype(), config_.hidden_size);
}

void Network::check_hidden(const char* op, const Tensor& x) const {
  if (array_of(op, x).dtype() == dtype() && x.dim() == 3 && x.size(2) == config_.hidden_size) {
    return;
  }
  fail("{}: the hidden states are {} of {}, and must be {} of [batch, positions, {}]", op,
       x.dtype(), x.shape(), dtype(), config_.hidden_size);
}

BatchLayout Network::layout_of(const char* op, const Tensor& input, const Tensor& attention_mask,
                               const Tensor& position_ids, const Tensor& token_type_ids) const {
  check_input(op, input);
  BatchLayout layout(op, input, attention_mask, position_ids, team);
  layout.check_context(config_.max_position_embeddings);
  if (token_type_ids.defined() && token_types_ == 0) {
    fail("{}: {} takes no token_type_ids", op, config_.model_type);
  }
  if (token_types_ > 0 && layout.has_only_short_documents()) {
    fail(
        "{}: the position_ids are all 0 or 1, as token_type_ids are; those are the fourth argument",
        op);
  }
  check_ids_fit(op, "token_type_ids", token_type_ids, input);
  layout.token_types = token_type_ids;
  return layout;
}

Tensor Network::first_tokens(const char* op, const Tensor& hidden, const Tensor& attention_mask,
                             const Tensor& position_ids) const {
  check_hidden(op, hidden);
  return layout_of(op, hidden, attention_mask, position_ids).first_tokens()(hidden);
}

void Network::resize_vocabulary(const char* op, std::int64_t size) {
  if (size < 1 || size > kMostSize) {
    fail("{}: the size is {}, and must be from 1 to {}", op, size, kMostSize);
  }
  const std::int64_t old = config_.vocab_size;
  if (size == old) return;
  if (padding_ >= size && padding_ < old) {
    fail("{}: {} tokens would leave out the pad_token_id, {}", op, size, *padding_);
  }
  const NoGrad unrecorded;
  const auto resized = [&](const Tensor& rows) {
    if (rows.is_sharded()) {
      fail("{}: the vocabulary cannot change once it is sharded; call this before shard", op);
    }
    const Tensor all = size < old
                           ? rows.slice(0, 0, size).clone()
                           : cat({rows, rows.mean(0, true).expand({size - old, rows.size(1)})});
    return all.requires_grad_(rows.requires_grad());
  };
  const Tensor table = resized(tokens_.weight);
  if (Projection* head = output_layer()) {
    head->set_weight(head->weight().is_same(tokens_.weight) ? table : resized(head->weight()));
  }
  tokens_.weight = table;
  config_.vocab_size = size;
  resized_ = true;
  std::erase_if(config_.eos_token_ids, [&](std::int64_t id) { return id >= size; });
  settings_.set("vocab_size", size);
  // It may have counted back from the old end.
  if (padding_ && settings_.has("pad_token_id")) settings_.set("pad_token_id", *padding_);
}

void Network::mark_base() {
  for (const auto& [name, weight] : parameters()) {
    const Storage& storage = *optional_array_of(weight).storage;
    base_[name] = {storage.serial(), storage.version()};
  }
}

std::set<std::string> Network::changed_weights() const {
  const Parameters all = parameters();
  Owners& owners = meet_on(Meeting("save_adapter"), all.tensors());
  std::vector<std::uint64_t> changes;
  owners.all_or_none("comparing the base", [&] {
    std::optional<Weights> stored;
    for (const auto& [name, weight] : all) {
      const Storage& storage = *optional_array_of(weight).storage;
      const bool suspect = !weight.requires_grad() &&
                           (!base_.contains(name) ||
                            base_.at(name) != std::pair(storage.serial(), storage.version()));
      if (suspect && !stored && !origin.empty() &&
          has_checkpoint(origin / std::filesystem::path(kWeightsFile))) {
        stored.emplace(weights_in(origin));
      }
      // An output layer that the folder lacks was tied to the embedding there.
      const bool was_tied = stored && !stored->has(name) && lies_in(name, kHead);
      changes.push_back(
          suspect && !(stored && stored->holds(was_tied ? all.begin()->first : name, weight)) ? 1
                                                                                              : 0);
    }
  });
  changes = sum_words(owners, changes);
  std::set<std::string> names;
  for (auto change = changes.begin(); const auto& [name, weight] : all) {
    if (*change++ > 0) names.insert(name);
  }
  return names;
}

Tensor look_up(const nn::Embedding& table, const Tensor& ids, std::optional<std::int64_t> padding) {
  Tensor vectors = table(ids);
  if (!padding || !is_differentiated(vectors)) return vectors;
  return where((ids == *padding).unsqueeze(-1), vectors.detach(), vectors);
}

std::int64_t head_width(const Settings& settings, const models::ModelConfig& config) {
  if (config.hidden_size % config.num_attention_heads != 0) {
    fail("{}: a width of {} cannot be divided among {} heads", settings.source(),
         config.hidden_size, config.num_attention_heads);
  }
  return config.hidden_size / config.num_attention_heads;
}

std::optional<std::int64_t> padding_token(const Settings& settings, std::int64_t vocabulary,
                                          std::optional<std::int64_t> fallback) {
  if (!settings.has("pad_token_id")) return fallback;
  if (!settings.is_in_use("pad_token_id")) return std::nullopt;
  const std::int64_t id = settings.integer("pad_token_id", 0);
  return id < 0 ? id + vocabulary : id;
}

}  // namespace shardgrad::detail
