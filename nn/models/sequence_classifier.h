#pragma once

#include "shardgrad/nn/models/model.h"

namespace shardgrad::models {

/// BERT, RoBERTa or DistilBERT, with a head that classifies a text by its first token. `Model` says
/// what the inputs are.
class SequenceClassifier : public Model {
 public:
  /// As `CausalLM::from_pretrained`. If the folder has no classifier, call `new_head` next.
  static SequenceClassifier from_pretrained(const std::string& folder,
                                            const ModelOptions& options = {});
  /// As `CausalLM::from_config`. It has a head for the configuration's labels, by default two.
  static SequenceClassifier from_config(const std::string& json, const ModelOptions& options = {});

  /// The names of the classes; none if there is no head.
  std::vector<std::string> labels() const;
  /// Gives the model a head with random weights for these classes, in place of any that it has.
  void new_head(const std::vector<std::string>& labels);

  /// The logits: [documents, classes], where a row that is not packed is one document. It is
  /// `classify` of `embedding_output`.
  Tensor operator()(const Tensor& input, const Tensor& attention_mask = {},
                    const Tensor& position_ids = {}, const Tensor& token_type_ids = {}) const;
  /// What the first block gets: the input embeddings with their positions, normalised. It needs
  /// the mask only if there is padding before a text.
  Tensor embedding_output(const Tensor& input, const Tensor& attention_mask = {},
                          const Tensor& position_ids = {}, const Tensor& token_type_ids = {}) const;
  /// From that to the logits.
  Tensor classify(const Tensor& embedding_output, const Tensor& attention_mask = {},
                  const Tensor& position_ids = {}) const;
  /// From the last hidden state to the logits.
  Tensor logits(const Tensor& last_hidden_state, const Tensor& attention_mask = {},
                const Tensor& position_ids = {}) const;

 private:
  using Model::Model;
};

}  // namespace shardgrad::models
