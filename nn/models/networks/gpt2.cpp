#include "shardgrad/nn/models/networks/gpt2.h"

#include <cmath>

#include "shardgrad/autograd/ops/activation.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/random.h"
#include "shardgrad/autograd/recompute/transient.h"
#include "shardgrad/nn/init.h"

namespace shardgrad::detail {
namespace {

models::ModelConfig gpt2_config(const Settings& settings) {
  settings.require("add_cross_attention", false);
  settings.one_of("activation_function", {"gelu_new", "gelu_pytorch_tanh"});
  models::ModelConfig config;
  config.model_type = "gpt2";
  config.vocab_size = settings.size("vocab_size", 50257);
  // transformers takes its common names too, in place of this architecture's own.
  config.max_position_embeddings =
      settings.size("max_position_embeddings", settings.size("n_positions", 1024));
  config.num_hidden_layers =
      settings.size("num_hidden_layers", settings.size("n_layer", 12, kMostLayers), kMostLayers);
  config.hidden_size = settings.size("hidden_size", settings.size("n_embd", 768));
  config.intermediate_size = settings.size("n_inner", 4 * config.hidden_size, 4 * kMostSize);
  config.num_attention_heads = settings.size("num_attention_heads", settings.size("n_head", 12));
  config.num_key_value_heads = config.num_attention_heads;
  config.head_dim = head_width(settings, config);
  config.eos_token_ids = {50256};
  return config;
}

double attention_scale(const Settings& settings, std::int64_t width, std::int64_t layer) {
  const double scale =
      settings.flag("scale_attn_weights", true) ? 1 / std::sqrt(static_cast<double>(width)) : 1;
  return settings.flag("scale_attn_by_inverse_layer_idx", false)
             ? scale / static_cast<double>(layer + 1)
             : scale;
}

}  // namespace

Gpt2::Block::Block(const Gpt2& model, std::int64_t index)
    : heads(model.config_.num_attention_heads),
      scale(attention_scale(model.settings_, model.config_.head_dim, index)),
      attention_dropout(model.dropout_rate("attn_pdrop", 0.1)),
      residual_dropout(model.dropout_rate("resid_pdrop", 0.1)),
      attention_norm(model.new_norm()),
      qkv(model.config_.hidden_size, 3 * model.config_.hidden_size, model.initial(false)),
      out(model.config_.hidden_size, model.config_.hidden_size, model.initial(true)),
      mlp_norm(model.new_norm()),
      up(model.config_.hidden_size, model.config_.intermediate_size, model.initial(false)),
      down(model.config_.intermediate_size, model.config_.hidden_size, model.initial(true)) {}

void Gpt2::Block::visit(nn::Visitor& visitor) {
  visitor("ln_1", attention_norm);
  visitor("attn.c_attn", qkv);
  visitor("attn.c_proj", out);
  visitor("ln_2", mlp_norm);
  visitor("mlp.c_fc", up);
  visitor("mlp.c_proj", down);
}

Tensor Gpt2::Block::operator()(const Tensor& x, const AttentionOptions& sight,
                               KvCache* cache) const {
  const auto attention = [&] {
    std::vector<Tensor> parts = qkv(attention_norm(x)).split(x.size(2), 2);
    for (Tensor& part : parts) part = split_heads(part, heads);
    const AttentionOptions options{.attn_mask = sight.attn_mask,
                                   .dropout_p = is_training() ? attention_dropout : 0,
                                   .is_causal = true,
                                   .scale = scale,
                                   .segment_ids = sight.segment_ids,
                                   .across = sight.across};
    return attend(parts[0], parts[1], parts[2], options, cache);
  };
  const Tensor y = out(attention(), {x, residual_dropout});
  const Activation activation = [](auto in) { return gelu(in[0], {.approximate = true}); };
  return with_transient(activation, {up(mlp_norm(y))}, [&](const Tensor& h) {
    return down(h, {y, residual_dropout});
  });
}

Gpt2::Gpt2(const Settings& settings, const models::ModelOptions& options)
    : Decoder(settings, gpt2_config(settings), options, std::nullopt),
      embedding_dropout_(dropout_rate("embd_pdrop", 0.1)),
      positions_(config_.max_position_embeddings, config_.hidden_size),
      norm_(new_norm()) {
  nn::init::normal_(tokens_.weight, 0, initial(false).deviation);
  nn::init::normal_(positions_.weight, 0, initial(false).deviation);
  for (std::int64_t i = 0; i < config_.num_hidden_layers; ++i) blocks_.emplace_back(*this, i);
  add_head(true);
  read_end_tokens(settings);
  finish(options.dtype);
}

nn::LayerNorm Gpt2::new_norm() const {
  return nn::LayerNorm(config_.hidden_size,
                       {.eps = settings_.probability("layer_norm_epsilon", 1e-5)});
}

Projection::Options Gpt2::initial(bool residual) const {
  // Each block adds two terms to that stream, whose variance must not grow with depth.
  const double terms = residual ? 2 * static_cast<double>(config_.num_hidden_layers) : 1;
  return {.order = Projection::Order::InOut,
          .deviation = settings_.positive("initializer_range", 0.02) / std::sqrt(terms)};
}

void Gpt2::visit(nn::Visitor& visitor) {
  visitor("transformer.wte", tokens_);
  visitor("transformer.wpe", positions_);
  visitor("transformer.h", blocks_);
  visitor("transformer.ln_f", norm_);
  visitor(kHead, *head_);
}

std::vector<Projection*> Gpt2::projections() {
  std::vector<Projection*> all;
  for (Block& b : blocks_) all.insert(all.end(), {&b.qkv, &b.out, &b.up, &b.down});
  return all;
}

std::string Gpt2::own_name(const std::string& stored) const {
  const bool is_mask = stored.ends_with(".attn.bias") || stored.ends_with(".attn.masked_bias");
  return is_mask ? "" : with_prefix("transformer.", stored);
}

Tensor Gpt2::hidden(const Tensor& input, const BatchLayout& layout,
                    std::vector<Tensor>* earlier) const {
  Tensor y = embeddings_of(input);
  y = dropout(y + positions_(layout.places()), embedding_dropout_, is_training());
  const AttentionOptions sight = layout.sight();
  for (std::size_t i = 0; i < blocks_.size(); ++i) {
    y = run(blocks_[i], y, earlier, sight, layout.cache(i));
  }
  return norm_(y);
}

}  // namespace shardgrad::detail
