#pragma once

#include <shardgrad/shardgrad.h>

#include <optional>
#include <vector>

namespace samples {

namespace sg = shardgrad;

/// The shape of a DistilBERT. The defaults are distilbert-base-uncased's, without its dropout.
struct DistilBertConfig {
  std::int64_t vocabulary = 30522;
  std::int64_t context = 512;
  std::int64_t layers = 6;
  std::int64_t width = 768;
  std::int64_t heads = 12;
  std::int64_t hidden = 3072;  ///< The width inside each feed-forward layer.
  std::int64_t classes = 2;
  double dropout = 0;
  double attention_dropout = 0;
  double classifier_dropout = 0;
  std::optional<std::int64_t> padding{};  ///< The token whose vector gets no gradient.
  bool recompute = false;                 ///< Whether each block is a checkpoint.

  /// How many parameters such a model has, which may be more than an integer holds.
  double parameters() const;
};

/// DistilBERT with a classifier on its first position, under transformers' parameter names.
class DistilBert : public sg::nn::Module {
 public:
  explicit DistilBert(const DistilBertConfig& config);
  void visit(sg::nn::Visitor& visitor) override;

  const DistilBertConfig& config() const { return config_; }
  /// The size of one block's parameters, which makes a good unit.
  std::size_t block_bytes() const;

  /// The vectors of ids of [batch, positions].
  sg::Tensor words(const sg::Tensor& ids) const;
  /// The embedding layer's output, for `words` or for any other input embeddings.
  sg::Tensor embed(const sg::Tensor& words) const;
  /// Logits of [batch, classes]. A `mask` of [batch, positions] is false where there is padding.
  sg::Tensor classify(sg::Tensor embedded, const sg::Tensor& mask = {}) const;
  /// All three in turn.
  sg::Tensor operator()(const sg::Tensor& ids, const sg::Tensor& mask = {}) const {
    return classify(embed(words(ids)), mask);
  }

 private:
  struct Block : sg::nn::Module {
    explicit Block(const DistilBertConfig& config);
    void visit(sg::nn::Visitor& visitor) override;
    sg::Tensor operator()(const sg::Tensor& x, const sg::Tensor& mask) const;

    std::int64_t heads;
    double attention_dropout;
    sg::nn::Linear query, key, value, out;
    sg::nn::LayerNorm attention_norm;
    sg::nn::Linear up, down;
    sg::nn::Dropout dropout;
    sg::nn::LayerNorm output_norm;
  };

  DistilBertConfig config_;
  sg::nn::Embedding words_, positions_;
  sg::nn::LayerNorm norm_;
  sg::nn::Dropout dropout_;
  std::vector<Block> blocks_;
  sg::nn::Linear pre_classifier_;
  sg::nn::Dropout classifier_dropout_;
  sg::nn::Linear classifier_;
};

/// Rows of a classifier's data.
struct LabelledBatch {
  sg::Tensor ids;     ///< [batch, positions].
  sg::Tensor mask;    ///< False at padding; undefined if there is none.
  sg::Tensor labels;  ///< [batch], int64.
  sg::Tensor scales;  ///< [batch]: where between zero and each row the penalty is taken.
};

/// How `classifier_loss` is made up.
struct ClassifierLossOptions {
  double penalty = 0;    ///< The weight of the gradient penalty.
  bool softmax = false;  ///< Cross entropy over all logits, in place of BCE on logit 1.
};

/// The mean loss of a batch, plus penalty × mean((‖∂ Σ logits / ∂x‖ − 1)²).
///
/// x is the embedding layer's output times each row's scale, which a second, unmasked forward takes
/// as its input embeddings. The norm is over positions.
sg::Tensor classifier_loss(const DistilBert& model, const LabelledBatch& batch,
                           const ClassifierLossOptions& options);

}  // namespace samples
