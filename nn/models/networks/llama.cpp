#include "shardgrad/nn/models/networks/llama.h"

#include <array>

#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/create.h"
#include "shardgrad/autograd/ops/parts/curves.h"
#include "shardgrad/autograd/ops/parts/rotate.h"
#include "shardgrad/autograd/recompute/transient.h"
#include "shardgrad/nn/init.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {

struct Llama::Variant {
  enum Name : std::uint8_t { Llama, Mistral, Qwen2, Qwen3 };

  Name name;
  const char* model_type;
  const char* architecture;
  /// transformers' defaults. 0 is one that follows from the other sizes.
  std::int64_t vocabulary, context, inner, key_heads, head_width;

  bool is_qwen() const { return name == Qwen2 || name == Qwen3; }
};

namespace {

using Variant = Llama::Variant;
using Windows = std::vector<std::optional<std::int64_t>>;

constexpr std::array<Variant, 4> kVariants{{
    {Variant::Llama, "llama", "LlamaForCausalLM", 32000, 2048, 11008, 0, 0},
    {Variant::Mistral, "mistral", "MistralForCausalLM", 32000, 131072, 14336, 8, 0},
    {Variant::Qwen2, "qwen2", "Qwen2ForCausalLM", 151936, 32768, 22016, 32, 0},
    {Variant::Qwen3, "qwen3", "Qwen3ForCausalLM", 151936, 32768, 22016, 32, 128},
}};

models::ModelConfig llama_config(const Variant& variant, const Settings& settings) {
  settings.one_of("hidden_act", {"silu", "swish"});
  models::ModelConfig config;
  config.model_type = variant.model_type;
  config.vocab_size = settings.size("vocab_size", variant.vocabulary);
  config.max_position_embeddings = settings.size("max_position_embeddings", variant.context);
  config.num_hidden_layers = settings.size("num_hidden_layers", 32, kMostLayers);
  config.hidden_size = settings.size("hidden_size", 4096);
  config.intermediate_size = settings.size("intermediate_size", variant.inner);
  config.num_attention_heads = settings.size("num_attention_heads", 32);
  const bool one_each = settings.has("num_key_value_heads") || variant.key_heads == 0;
  config.num_key_value_heads = settings.size(
      "num_key_value_heads", one_each ? config.num_attention_heads : variant.key_heads);
  if (config.num_attention_heads % config.num_key_value_heads != 0) {
    fail("{}: {} heads cannot share {} key-value heads equally", settings.source(),
         config.num_attention_heads, config.num_key_value_heads);
  }
  const bool is_given = settings.is_in_use("head_dim") || variant.head_width != 0;
  config.head_dim =
      is_given ? settings.size("head_dim", variant.head_width) : head_width(settings, config);
  if (config.num_attention_heads * config.head_dim > kMostSize) {
    settings.refuse("head_dim", text("and all heads together may be {} wide", kMostSize));
  }
  if (!variant.is_qwen()) config.eos_token_ids = {2};
  return config;
}

/// How far back each layer sees, if not to the start.
Windows windows_of(const Variant& variant, const Settings& settings, std::size_t layers) {
  Windows windows(layers);
  const bool is_null = settings.has("sliding_window") && !settings.is_in_use("sliding_window");
  const bool slides = variant.is_qwen() ? settings.flag("use_sliding_window", false)
                                        : variant.name == Variant::Mistral;
  const std::optional<std::int64_t> window =
      slides && !is_null ? std::optional(settings.size("sliding_window", 4096)) : std::nullopt;

  const Settings::Words types = settings.words("layer_types");
  if (!types.empty() && types.size() != layers) {
    settings.refuse("layer_types", text("and there are {} layers", layers));
  }
  const std::int64_t first = variant.is_qwen() ? settings.integer("max_window_layers", 28) : 0;
  for (std::size_t i = 0; i < layers; ++i) {
    if (static_cast<std::int64_t>(i) >= first) windows[i] = window;
    if (types.empty()) continue;
    // Only Qwen's layers follow their types, which must describe the others' as they are.
    if (variant.is_qwen()) windows[i] = types[i] == "sliding_attention" ? window : std::nullopt;
    if (types[i] != (windows[i] ? "sliding_attention" : "full_attention")) {
      settings.refuse("layer_types", text("and layer {} cannot be \"{}\" with these settings of "
                                          "the sliding window",
                                          i, types[i]));
    }
  }
  return windows;
}

}  // namespace

const Variant* Llama::variant_named(const std::string& model_type) {
  for (const Variant& variant : kVariants) {
    if (model_type == variant.model_type) return &variant;
  }
  return nullptr;
}

Llama::Attention::Attention(const Llama& model, std::optional<std::int64_t> sliding_window)
    : heads(model.config_.num_attention_heads),
      key_heads(model.config_.num_key_value_heads),
      window(sliding_window),
      dropout(model.dropout_rate("attention_dropout", 0)),
      query(model.new_projection(model.config_.hidden_size, heads * model.config_.head_dim,
                                 model.biases_.qkv)),
      key(model.new_projection(model.config_.hidden_size, key_heads * model.config_.head_dim,
                               model.biases_.qkv)),
      value(model.new_projection(model.config_.hidden_size, key_heads * model.config_.head_dim,
                                 model.biases_.qkv)),
      out(model.new_projection(heads * model.config_.head_dim, model.config_.hidden_size,
                               model.biases_.out)) {
  if (model.variant_->name != Variant::Qwen3) return;
  query_norm = model.new_norm(model.config_.head_dim);
  key_norm = model.new_norm(model.config_.head_dim);
}

void Llama::Attention::visit(nn::Visitor& visitor) {
  visitor("q_proj", query);
  visitor("k_proj", key);
  visitor("v_proj", value);
  visitor("o_proj", out);
  if (query_norm) visitor("q_norm", *query_norm);
  if (key_norm) visitor("k_norm", *key_norm);
}

Tensor Llama::Attention::mixed(const Tensor& x, const AttentionOptions& sight,
                               const Rotary::Angles& angles, KvCache* cache) const {
  const auto placed = [&](const Tensor& by_head, const std::optional<nn::RMSNorm>& norm) {
    return rotate(norm ? (*norm)(by_head.transpose(1, 2)).transpose(1, 2) : by_head, angles.cosines,
                  angles.sines);
  };
  const Tensor q = placed(split_heads(query(x), heads), query_norm);
  const Tensor k = placed(split_heads(key(x), key_heads), key_norm);
  const AttentionOptions options{.attn_mask = sight.attn_mask,
                                 .dropout_p = is_training() ? dropout : 0,
                                 .is_causal = true,
                                 .sliding_window = window,
                                 .segment_ids = sight.segment_ids,
                                 .across = sight.across};
  return attend(q, k, split_heads(value(x), key_heads), options, cache);
}

Llama::Block::Block(const Llama& model, std::optional<std::int64_t> window)
    : attention_norm(model.new_norm(model.config_.hidden_size)),
      attention(model, window),
      mlp_norm(model.new_norm(model.config_.hidden_size)),
      gate(model.new_projection(model.config_.hidden_size, model.config_.intermediate_size,
                                model.biases_.mlp)),
      up(model.new_projection(model.config_.hidden_size, model.config_.intermediate_size,
                              model.biases_.mlp)),
      down(model.new_projection(model.config_.intermediate_size, model.config_.hidden_size,
                                model.biases_.mlp)) {}

void Llama::Block::visit(nn::Visitor& visitor) {
  visitor("input_layernorm", attention_norm);
  visitor("self_attn", attention);
  visitor("post_attention_layernorm", mlp_norm);
  visitor("mlp.gate_proj", gate);
  visitor("mlp.up_proj", up);
  visitor("mlp.down_proj", down);
}

Tensor Llama::Block::operator()(const Tensor& x, const AttentionOptions& sight,
                                const Rotary::Angles& angles, KvCache* cache) const {
  const Tensor y = attention.out(attention.mixed(attention_norm(x), sight, angles, cache), {x});
  const Tensor normalised = mlp_norm(y);
  const Activation activation = [](auto in) { return silu_gate(in[0], in[1]); };
  return with_transient(activation, {gate(normalised), up(normalised)},
                        [&](const Tensor& h) { return down(h, {y}); });
}

Llama::Llama(const Variant& variant, const Settings& settings, const models::ModelOptions& options)
    : Decoder(settings, llama_config(variant, settings), options,
              padding_token(settings, settings.size("vocab_size", variant.vocabulary), {})),
      variant_(&variant),
      rotary_(settings, config_.head_dim, config_.max_position_embeddings),
      norm_(new_norm(config_.hidden_size)) {
  config_.max_position_embeddings = rotary_.context();
  if (variant.name == Variant::Llama || variant.name == Variant::Qwen3) {
    biases_.qkv = biases_.out = settings.flag("attention_bias", false);
  }
  if (variant.name == Variant::Llama) biases_.mlp = settings.flag("mlp_bias", false);
  if (variant.name == Variant::Qwen2) biases_.qkv = true;

  nn::init::normal_(tokens_.weight, 0, settings.positive("initializer_range", 0.02));
  for (const auto& window : windows_of(variant, settings, config_.num_hidden_layers)) {
    blocks_.emplace_back(*this, window);
  }
  add_head(false);
  read_end_tokens(settings);
  finish(options.dtype);
}

nn::RMSNorm Llama::new_norm(std::int64_t width) const {
  return nn::RMSNorm(width, {.eps = settings_.probability("rms_norm_eps", 1e-6)});
}

Projection Llama::new_projection(std::int64_t in, std::int64_t out, bool bias) const {
  return {in, out, {.bias = bias, .deviation = settings_.positive("initializer_range", 0.02)}};
}

void Llama::visit(nn::Visitor& visitor) {
  visitor("model.embed_tokens", tokens_);
  visitor("model.layers", blocks_);
  visitor("model.norm", norm_);
  visitor(kHead, *head_);
}

std::vector<Projection*> Llama::projections() {
  std::vector<Projection*> all;
  for (Block& b : blocks_) {
    Attention& a = b.attention;
    all.insert(all.end(), {&a.query, &a.key, &a.value, &a.out, &b.gate, &b.up, &b.down});
  }
  return all;
}

std::string Llama::own_name(const std::string& stored) const {
  return stored.ends_with("rotary_emb.inv_freq") ? "" : with_prefix("model.", stored);
}

const char* Llama::architecture() const { return variant_->architecture; }

Tensor Llama::hidden(const Tensor& input, const BatchLayout& layout,
                     std::vector<Tensor>* earlier) const {
  Tensor y = embeddings_of(input);
  // Only distances matter, so rows with padding before them can share their angles with the rest.
  const Rotary::Angles angles =
      layout.is_given() ? rotary_.angles(y, layout.places().unsqueeze(1), layout.extents())
                        : rotary_.angles(y,
                                         arange(layout.own().begin, layout.own().end, 1,
                                                {.dtype = DType::Float32, .device = y.device()}),
                                         {layout.length()});
  const AttentionOptions sight = layout.sight();
  for (std::size_t i = 0; i < blocks_.size(); ++i) {
    y = run(blocks_[i], y, earlier, sight, angles, layout.cache(i));
  }
  return norm_(y);
}

}  // namespace shardgrad::detail
