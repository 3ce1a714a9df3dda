#pragma once

#include "shardgrad/nn/models/layers/rotary.h"
#include "shardgrad/nn/models/networks/decoder.h"

namespace shardgrad::detail {

/// Llama, Mistral, Qwen2 and Qwen3: rotary positions, RMS norm, a gated MLP, and keys and values
/// that several heads share.
class Llama final : public Decoder {
 public:
  /// What sets one of the four apart.
  struct Variant;
  /// Null if a `model_type` is none of them.
  static const Variant* variant_named(const std::string& model_type);

  Llama(const Variant& variant, const Settings& settings, const models::ModelOptions& options);

  void visit(nn::Visitor& visitor) override;
  std::unique_ptr<Network> copy() const override { return std::make_unique<Llama>(*this); }
  std::vector<Projection*> projections() override;
  Tensor hidden(const Tensor& input, const BatchLayout& layout,
                std::vector<Tensor>* earlier) const override;

 private:
  struct Attention : nn::Module {
    Attention(const Llama& model, std::optional<std::int64_t> sliding_window);
    void visit(nn::Visitor& visitor) override;
    /// The heads' results, side by side, which `out` is yet to project.
    Tensor mixed(const Tensor& x, const AttentionOptions& sight, const Rotary::Angles& angles,
                 KvCache* cache) const;

    std::int64_t heads, key_heads;
    std::optional<std::int64_t> window;
    double dropout;
    Projection query, key, value, out;
    std::optional<nn::RMSNorm> query_norm, key_norm;
  };

  struct Block : nn::Module {
    Block(const Llama& model, std::optional<std::int64_t> window);
    void visit(nn::Visitor& visitor) override;
    Tensor operator()(const Tensor& x, const AttentionOptions& sight, const Rotary::Angles& angles,
                      KvCache* cache) const;

    nn::RMSNorm attention_norm;
    Attention attention;
    nn::RMSNorm mlp_norm;
    Projection gate, up, down;
  };

  std::string own_name(const std::string& stored) const override;
  const char* architecture() const override;

  nn::RMSNorm new_norm(std::int64_t width) const;
  Projection new_projection(std::int64_t in, std::int64_t out, bool bias) const;

  const Variant* variant_;
  /// Which linear layers have a bias.
  struct {
    bool qkv, out, mlp;
  } biases_{};
  Rotary rotary_;
  std::vector<Block> blocks_;
  nn::RMSNorm norm_;
};

}  // namespace shardgrad::detail
