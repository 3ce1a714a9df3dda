#pragma once

#include "shardgrad/nn/models/model.h"

namespace shardgrad::models {

/// DistilBERT, with a head that classifies a text by its first token.
///
/// An `input` is either int64 ids of [batch, positions], or input embeddings of
/// [batch, positions, hidden_size]. An `attention_mask` of [batch, positions] is false or 0 at
/// padding.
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

  /// The logits: [batch, classes]. It is `classify` of `embedding_output`.
  Tensor operator()(const Tensor& input, const Tensor& attention_mask = {}) const;
  /// What the first block gets: the input embeddings with their positions, normalised. It needs
  /// the mask only if there is padding before a text.
  Tensor embedding_output(const Tensor& input, const Tensor& attention_mask = {}) const;
  /// From that to the logits.
  Tensor classify(const Tensor& embedding_output, const Tensor& attention_mask = {}) const;

 private:
  using Model::Model;
};

}  // namespace shardgrad::models
