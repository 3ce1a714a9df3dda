#pragma once

#include "shardgrad/nn/models/networks/decoder.h"

namespace shardgrad::detail {

/// GPT-2: learned positions, and a layer norm before each attention and each MLP.
class Gpt2 final : public Decoder {
 public:
  Gpt2(const Settings& settings, const models::ModelOptions& options);

  void visit(nn::Visitor& visitor) override;
  std::unique_ptr<Network> copy() const override { return std::make_unique<Gpt2>(*this); }
  std::vector<Projection*> projections() override;
  Tensor hidden(const Tensor& input, const BatchLayout& layout,
                std::vector<Tensor>* earlier) const override;

 private:
  struct Block : nn::Module {
    Block(const Gpt2& model, std::int64_t index);
    void visit(nn::Visitor& visitor) override;
    Tensor operator()(const Tensor& x, const AttentionOptions& sight, KvCache* cache) const;

    std::int64_t heads;
    double scale, attention_dropout, residual_dropout;
    nn::LayerNorm attention_norm;
    Projection qkv, out;
    nn::LayerNorm mlp_norm;
    Projection up, down;
  };

  std::string own_name(const std::string& stored) const override;
  const char* architecture() const override { return "GPT2LMHeadModel"; }

  nn::LayerNorm new_norm() const;
  /// How a new linear layer starts. A `residual` one writes to the stream between blocks.
  Projection::Options initial(bool residual) const;

  double embedding_dropout_;
  nn::Embedding positions_;
  std::vector<Block> blocks_;
  nn::LayerNorm norm_;
};

}  // namespace shardgrad::detail
