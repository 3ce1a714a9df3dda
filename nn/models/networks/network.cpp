#include "shardgrad/nn/models/networks/network.h"

#include "shardgrad/autograd/forward/level.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/compare.h"
#include "shardgrad/autograd/ops/create.h"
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

Tensor Network::embed(const Tensor& ids) const {
  Tensor vectors = tokens_(ids);
  if (!padding_ || !is_differentiated(vectors)) return vectors;
  return where((ids == *padding_).unsqueeze(-1), vectors.detach(), vectors);
}

Tensor Network::embeddings_of(const char* op, const Tensor& input) const {
  const bool is_ids = array_of(op, input).dtype() == DType::Int64 && input.dim() == 2;
  Tensor x = is_ids ? embed(input) : input;
  check_embeddings(op, x);
  return x;
}

void Network::check_embeddings(const char* op, const Tensor& x) const {
  if (array_of(op, x).dtype() != dtype() || x.dim() != 3 || x.size(2) != config_.hidden_size) {
    fail(
        "{}: the input is {} of {}; give int64 ids of [batch, positions], or {} embeddings of "
        "[batch, positions, {}]",
        op, x.dtype(), x.shape(), dtype(), config_.hidden_size);
  }
  if (x.size(1) < 1 || x.size(1) > config_.max_position_embeddings) {
    fail("{}: the input has {} positions, and the model takes from 1 to {}", op, x.size(1),
         config_.max_position_embeddings);
  }
}

Tensor Network::visible_keys(const char* op, const Tensor& attention_mask, const Tensor& x) {
  if (!attention_mask.defined()) return {};
  if (attention_mask.shape() != Dims{x.size(0), x.size(1)}) {
    fail("{}: the attention mask is {}, and the input has [{}, {}] positions", op,
         attention_mask.shape(), x.size(0), x.size(1));
  }
  const bool is_bool = attention_mask.dtype() == DType::Bool;
  return (is_bool ? attention_mask : attention_mask != 0).unsqueeze(1).unsqueeze(1);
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
      changes.push_back(suspect && !(stored && stored->holds(name, weight)) ? 1 : 0);
    }
  });
  changes = sum_words(owners, changes);
  std::set<std::string> names;
  for (auto change = changes.begin(); const auto& [name, weight] : all) {
    if (*change++ > 0) names.insert(name);
  }
  return names;
}

Tensor Network::leading_padding(const Tensor& keys) {
  return keys.flatten(1).to(DType::Int64).argmax(1).unsqueeze(1);
}

Tensor Network::positions_of(const Tensor& x, const Tensor& keys, std::int64_t first) {
  const Tensor places = arange(first, first + x.size(1), 1, {.device = x.device()});
  return keys.defined() ? maximum(places - leading_padding(keys), 0) : places;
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
