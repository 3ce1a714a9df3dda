#pragma once

#include "shardgrad/nn/models/networks/bert_variant.h"
#include "shardgrad/nn/models/networks/network.h"

namespace shardgrad::detail {

/// DistilBERT, BERT and RoBERTa: learned positions, and a layer norm after each attention and each
/// MLP. It starts without a head.
class Bert final : public Network {
 public:
  /// As in transformers, the names in a classifier start with the `model_type`.
  enum class Role : std::uint8_t { Encoder, Classifier };

  /// One that keeps its random weights.
  static std::unique_ptr<Bert> fresh(const Settings& settings, Role role,
                                     const models::ModelOptions& options);
  Bert(const Settings& settings, Role role, const models::ModelOptions& options);
  void visit(nn::Visitor& visitor) override;
  std::unique_ptr<Network> copy() const override { return std::make_unique<Bert>(*this); }
  Tensor hidden(const Tensor& input, const BatchLayout& layout,
                std::vector<Tensor>* earlier) const override;
  std::vector<Projection*> projections() override;
  Files files() const override;
  Weights weights_in(const std::filesystem::path& folder) const override;

  std::string classifier_output() const override;
  std::vector<std::string> classifier_modules() const override;
  std::vector<std::string> labels() const override { return labels_; }
  Parameters classifier() const override;
  void new_classifier(const std::vector<std::string>& labels) override;

  /// Takes its weights from a folder, with a pooler and a head if that has them.
  void load(const std::filesystem::path& folder);

  /// Adds the types and the positions to an input's embeddings, and normalises them.
  Tensor embedding_output(const Tensor& input, const BatchLayout& layout) const;
  /// From that to logits.
  Tensor classify(Tensor x, const BatchLayout& layout) const;
  /// From the last hidden state of first tokens, [documents, 1, width], to logits.
  Tensor logits(const Tensor& first) const;
  /// From the same to the pooler's output.
  Tensor pooled(const Tensor& first) const;

 private:
  struct Block : nn::Module {
    explicit Block(const Bert& model);
    void visit(nn::Visitor& visitor) override;
    /// With `only` it gives just those positions, which are all that a head reads.
    Tensor operator()(const Tensor& x, AttentionOptions sight,
                      const std::optional<FirstTokens>& only) const;

    const BertVariant* variant;
    std::int64_t heads;
    double attention_dropout, output_dropout;
    Projection query, key, value, out;
    nn::LayerNorm attention_norm;
    Projection up, down;
    nn::LayerNorm output_norm;
  };

  struct Head : nn::Module {
    Head(const Bert& model, std::int64_t classes);
    void visit(nn::Visitor& visitor) override;

    const BertVariant* variant;
    /// None if the model has a pooler, which then serves.
    std::optional<Projection> inner;
    Projection out;
  };

  Bert(const BertVariant& variant, const Settings& settings, Role role,
       const models::ModelOptions& options);
  Projection new_projection(std::int64_t in, std::int64_t out) const;
  nn::LayerNorm new_norm() const;
  std::string prefix() const;
  /// The weights of a folder, but for a head or a pooler that is not wanted.
  Weights weights_in(const std::filesystem::path& folder, bool head, bool pooler) const;
  Tensor position_vectors(const Tensor& input, const BatchLayout& layout) const;

  const BertVariant* variant_;
  Role role_;
  double embedding_dropout_, head_dropout_;
  nn::Embedding positions_;
  std::optional<nn::Embedding> types_;
  nn::LayerNorm norm_;
  std::vector<Block> blocks_;
  std::optional<Projection> pooler_;
  std::optional<Head> head_;
  std::vector<std::string> labels_;
};

}  // namespace shardgrad::detail
