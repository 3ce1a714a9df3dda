#pragma once

#include "shardgrad/nn/models/networks/network.h"

namespace shardgrad::detail {

/// The network of a `SequenceClassifier`: learned positions, and a layer norm after each attention
/// and each MLP. It starts without a head.
class DistilBert final : public Network {
 public:
  DistilBert(const Settings& settings, const models::ModelOptions& options);

  void visit(nn::Visitor& visitor) override;
  std::unique_ptr<Network> copy() const override { return std::make_unique<DistilBert>(*this); }
  std::vector<Projection*> projections() override;
  Files files() const override;
  Weights weights_in(const std::filesystem::path& folder) const override;
  bool classifies() const override { return true; }
  std::vector<std::string> labels() const override { return labels_; }
  Parameters classifier() const override;
  void new_classifier(const std::vector<std::string>& labels) override;

  /// Takes its weights from a folder, and a head if that has one.
  void load(const std::filesystem::path& folder);

  /// Adds the positions to input embeddings, and normalises them.
  Tensor embedding_output(const Tensor& x, const Tensor& keys) const;
  /// From that to logits. `keys` is from `visible_keys`.
  Tensor classify(Tensor x, const Tensor& keys) const;

 private:
  struct Block : nn::Module {
    explicit Block(const DistilBert& model);
    void visit(nn::Visitor& visitor) override;
    /// With `first_only` it gives only the first position, which is all that the head reads.
    Tensor operator()(const Tensor& x, const Tensor& keys, bool first_only) const;

    std::int64_t heads;
    double attention_dropout, output_dropout;
    Projection query, key, value, out;
    nn::LayerNorm attention_norm;
    Projection up, down;
    nn::LayerNorm output_norm;
  };

  struct Head : nn::Module {
    Head(const DistilBert& model, std::int64_t classes);
    void visit(nn::Visitor& visitor) override;

    Projection inner, out;
  };

  Projection new_projection(std::int64_t in, std::int64_t out) const;

  double embedding_dropout_, head_dropout_;
  nn::Embedding positions_;
  nn::LayerNorm norm_;
  std::vector<Block> blocks_;
  std::optional<Head> head_;
  std::vector<std::string> labels_;
};

}  // namespace shardgrad::detail
