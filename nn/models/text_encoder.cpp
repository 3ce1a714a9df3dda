#include "shardgrad/nn/models/text_encoder.h"

#include "shardgrad/nn/models/networks/bert.h"

namespace shardgrad::models {

using namespace detail;

TextEncoder TextEncoder::from_pretrained(const std::string& folder, const ModelOptions& options) {
  auto network = std::make_unique<Bert>(read_model_config(folder), Bert::Role::Encoder, options);
  network->load(folder);
  return TextEncoder(std::move(network));
}

TextEncoder TextEncoder::from_config(const std::string& json, const ModelOptions& options) {
  TextEncoder model(
      Bert::fresh(Settings::parse(json, "the configuration"), Bert::Role::Encoder, options));
  model.train();
  return model;
}

Tensor TextEncoder::pooler_output(const Tensor& last_hidden_state, const Tensor& attention_mask,
                                  const Tensor& position_ids) const {
  return static_cast<const Bert&>(network()).pooled(
      network().first_tokens("pooler_output", last_hidden_state, attention_mask, position_ids));
}

}  // namespace shardgrad::models
