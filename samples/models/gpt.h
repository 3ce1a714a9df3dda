#pragma once

#include <shardgrad/shardgrad.h>

#include <optional>
#include <vector>

namespace samples {

namespace sg = shardgrad;

/// The shape of a GPT. The defaults are GPT-2's, without its dropout.
struct GptConfig {
  std::int64_t vocabulary = 50257;
  std::int64_t context = 1024;
  std::int64_t layers = 12;
  std::int64_t width = 768;
  std::int64_t heads = 12;
  double dropout = 0;
  std::optional<std::int64_t> hidden{};  ///< The width inside each MLP; by default four widths.
  double epsilon = 1e-5;                 ///< Of the layer norms.
  bool recompute = false;                ///< Whether each block is a checkpoint.

  /// `hidden`, or its default.
  std::int64_t hidden_width() const { return hidden.value_or(4 * width); }
  /// How many parameters such a model has, which may be more than an integer holds.
  double parameters() const;
};

/// The keys and values of the positions that a GPT has seen so far, in one sequence.
struct KvCache {
  std::vector<sg::Tensor> blocks;  ///< Each of [2, 1, heads, context, width / heads].
  std::int64_t length = 0;
};

/// GPT-2, with its initialisation and transformers' parameter names. The output layer is the
/// token embedding.
class Gpt : public sg::nn::Module {
 public:
  explicit Gpt(const GptConfig& config);
  void visit(sg::nn::Visitor& visitor) override;

  const GptConfig& config() const { return config_; }
  /// The size of one block's parameters, which makes a good unit.
  std::size_t block_bytes() const;

  /// The input embeddings of ids of [batch, positions].
  sg::Tensor embed(const sg::Tensor& ids) const { return tokens_(ids); }
  /// From input embeddings to logits of [batch, positions, vocabulary].
  sg::Tensor logits(const sg::Tensor& embeddings) const;
  sg::Tensor operator()(const sg::Tensor& ids) const { return logits(embed(ids)); }
  /// The sum of the cross entropies of those logits, which are never all held, against labels.
  sg::Tensor total_loss(const sg::Tensor& embeddings, const sg::Tensor& labels) const;
  /// The logits of the token after `ids`, which follow those in the cache and join them there.
  sg::Tensor next_logits(const std::vector<std::int64_t>& ids, KvCache& cache) const;

 private:
  /// A linear layer whose weight is [in, out].
  struct Projection : sg::nn::Module {
    Projection(std::int64_t in, std::int64_t out, double deviation);
    void visit(sg::nn::Visitor& visitor) override;
    sg::Tensor operator()(const sg::Tensor& x) const { return sg::addmm(bias, x, weight); }

    sg::Tensor weight, bias;
  };

  struct Block : sg::nn::Module {
    explicit Block(const GptConfig& config);
    void visit(sg::nn::Visitor& visitor) override;
    /// `cache` is this block's, cut to end with the positions of x, or is undefined.
    sg::Tensor attend(const sg::Tensor& x, const sg::Tensor& cache) const;
    sg::Tensor operator()(const sg::Tensor& x, const sg::Tensor& cache = {}) const;

    std::int64_t heads;
    double dropout;
    sg::nn::LayerNorm attention_norm;
    Projection qkv, out;
    sg::nn::LayerNorm mlp_norm;
    Projection up, down;
  };

  /// What the output layer is applied to.
  sg::Tensor hidden(const sg::Tensor& embeddings) const;

  GptConfig config_;
  sg::nn::Embedding tokens_, positions_;
  std::vector<Block> blocks_;
  sg::nn::LayerNorm norm_;
};

/// Sums over sequences, so that any split of a batch adds up to the whole.
struct GptLoss {
  sg::Tensor prediction;  ///< Of each sequence's mean cross entropy.
  sg::Tensor penalty;     ///< Of the squared norm of its gradient for the input embeddings.
};

/// The loss of predicting each of the ids of [batch, positions + 1] from those before it. The
/// penalty is undefined unless it is asked for.
GptLoss gpt_loss(const Gpt& model, const sg::Tensor& ids, bool with_penalty = false);

}  // namespace samples
