#pragma once

#include <vector>

#include "tests/sharding/support/stage.h"

/// Small models. Their weights are wide enough for every rank to hold a piece.
namespace testing {

/// Square layers, each followed by tanh.
struct Stack : sg::nn::Module {
  explicit Stack(int depth = 4, std::int64_t width = 12) {
    for (int i = 0; i < depth; ++i) layers.emplace_back(width, width);
  }

  void visit(sg::nn::Visitor& v) override { v("layers", layers); }
  sg::Tensor layer(std::size_t i, const sg::Tensor& x) const { return sg::tanh(layers[i](x)); }
  sg::Tensor operator()(sg::Tensor x) const {
    for (std::size_t i = 0; i < layers.size(); ++i) x = layer(i, x);
    return x;
  }

  std::vector<sg::nn::Linear> layers;
};

/// A transformer block with two heads.
struct Block : sg::nn::Module {
  explicit Block(std::int64_t width)
      : norm1(width),
        norm2(width),
        qkv(width, 3 * width),
        out(width, width),
        up(width, 2 * width),
        down(2 * width, width) {}

  void visit(sg::nn::Visitor& v) override {
    v("norm1", norm1);
    v("qkv", qkv);
    v("out", out);
    v("norm2", norm2);
    v("up", up);
    v("down", down);
  }

  sg::Tensor operator()(const sg::Tensor& x, const sg::AttentionOptions& options) const {
    const sg::Tensor heads =
        qkv(norm1(x)).reshape({x.size(0), x.size(1), 3, 2, -1}).permute({2, 0, 3, 1, 4});
    const sg::Tensor mixed =
        sg::scaled_dot_product_attention(heads[0], heads[1], heads[2], options);
    const sg::Tensor h = x + out(mixed.transpose(1, 2).reshape(x.shape()));
    return h + sg::dropout(down(sg::gelu(up(norm2(h)))), options.dropout_p);
  }

  sg::nn::LayerNorm norm1, norm2;
  sg::nn::Linear qkv, out, up, down;
};

/// A language model whose output layer is tied to its embedding.
struct TiedModel : sg::nn::Module {
  static constexpr std::int64_t kTokens = 23;

  explicit TiedModel(int depth = 2, std::int64_t width = 8)
      : embedding(kTokens, width), head(width, kTokens, {.bias = false}) {
    for (int i = 0; i < depth; ++i) blocks.emplace_back(width);
    head.weight = embedding.weight;
  }

  void visit(sg::nn::Visitor& v) override {
    v("embedding", embedding);
    v("blocks", blocks);
    v("head", head);
  }

  /// The loss of predicting `targets` from embedded tokens.
  sg::Tensor loss(sg::Tensor x, const sg::Tensor& targets) const {
    for (const Block& block : blocks) x = block(x, {.is_causal = true});
    return sg::cross_entropy(head(x).flatten(0, 1), targets.flatten());
  }

  sg::nn::Embedding embedding;
  std::vector<Block> blocks;
  sg::nn::Linear head;
};

/// Two sequences of five tokens, which depend on the seed alone.
inline sg::Tensor tokens(std::uint64_t seed) {
  sg::Generator generator{seed};
  return sg::randint(0, TiedModel::kTokens, {2, 5}, {.generator = &generator});
}

/// Three rows for a `Stack`, which differ for each step and rank.
inline sg::Tensor batch(int step, int rank) { return seeded({3, 12}, 100 * step + rank); }

inline sg::Tensor mean_square(const sg::Tensor& x) { return x.square().mean(); }

inline sg::Tensor loss_of(const Stack& model, int step, int rank) {
  return mean_square(model(batch(step, rank)));
}

inline sg::Tensor objective_of(Stage& stage, const Stack& model, int step = 0) {
  return stage.objective([&](int rank) { return loss_of(model, step, rank); });
}

/// Checks, at every budget, a program on a stack that is sharded already.
inline void check_on_stack(const std::function<void(Stage&, const Stack&)>& program) {
  check_at_every_budget([&](Stage& stage) {
    const Stack model;
    stage.shard(model.parameters());
    program(stage, model);
  });
}

}  // namespace testing
