#pragma once

#include <string>

#include "shardgrad/nn/models/model.h"

namespace shardgrad::models {

/// BERT, RoBERTa or DistilBERT with no head, as transformers' `AutoModel` gives them. `Model` says
/// what the inputs are.
class TextEncoder : public Model {
 public:
  /// As `CausalLM::from_pretrained`. It passes over any head that the folder has.
  static TextEncoder from_pretrained(const std::string& folder, const ModelOptions& options = {});
  /// As `CausalLM::from_config`.
  static TextEncoder from_config(const std::string& json, const ModelOptions& options = {});

  /// The `last_hidden_state`.
  Tensor operator()(const Tensor& input, const Tensor& attention_mask = {},
                    const Tensor& position_ids = {}, const Tensor& token_type_ids = {}) const {
    return last_hidden_state(input, attention_mask, position_ids, token_type_ids);
  }
  /// What the pooler makes of each document's first token: [documents, hidden_size]. It throws if
  /// the folder had no pooler.
  Tensor pooler_output(const Tensor& last_hidden_state, const Tensor& attention_mask = {},
                       const Tensor& position_ids = {}) const;

 private:
  using Model::Model;
};

}  // namespace shardgrad::models
