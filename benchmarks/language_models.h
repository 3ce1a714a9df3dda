#pragma once

#include <fmt/format.h>
#include <shardgrad/models.h>

#include <string>

namespace samples {

namespace sg = shardgrad;

/// The config.json of a model in SmolLM2-135M's shape, which has 30 layers.
inline std::string llama_config(std::int64_t layers) {
  return fmt::format(
      R"({{"model_type": "llama", "vocab_size": 49152, "hidden_size": 576, "intermediate_size": 1536, )"
      R"("num_attention_heads": 9, "num_key_value_heads": 3, "tie_word_embeddings": true, )"
      R"("max_position_embeddings": 8192, "num_hidden_layers": {}}})",
      layers);
}

/// The loss, plus `penalty` times the squared norm of its gradient for the input embeddings.
inline sg::Tensor penalised_loss(const sg::models::CausalLM& model, const sg::Tensor& ids,
                                 double penalty) {
  if (penalty == 0) return model.loss(ids, ids);
  const sg::Tensor embedded = model.embed(ids);
  const sg::Tensor loss = model.loss(embedded, ids);
  return loss + penalty * sg::grad(loss, {embedded}, {.create_graph = true})[0].square().sum();
}

}  // namespace samples
