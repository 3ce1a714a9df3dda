#include "shardgrad/nn/models/networks/decoder.h"

#include "shardgrad/nn/init.h"
#include "shardgrad/nn/models/networks/gpt2.h"
#include "shardgrad/nn/models/networks/llama.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {

void Decoder::add_head(bool tied_by_default) {
  settings_.require("is_causal", true);
  head_.emplace(settings_.flag("tie_word_embeddings", tied_by_default)
                    ? tokens_.weight
                    : nn::init::normal_(nn::parameter(tokens_.weight.shape()), 0,
                                        settings_.positive("initializer_range", 0.02)));
}

void Decoder::read_end_tokens(const Settings& settings) {
  if (settings.has("eos_token_id")) config_.eos_token_ids = settings.integers("eos_token_id");
  std::erase_if(config_.eos_token_ids,
                [&](std::int64_t id) { return id < 0 || id >= config_.vocab_size; });
}

void Decoder::load(const std::filesystem::path& folder) {
  const std::string head = text("{}.weight", kHead);
  const Weights weights = weights_in(folder);
  // As in transformers, a head of its own wins over a configuration that ties it.
  if (head_->weight().is_same(tokens_.weight) &&
      weights.differ(parameters().begin()->first, head)) {
    head_.emplace(nn::parameter(tokens_.weight.shape(), dtype()));
  }
  weights.back(parameters());
  if (std::error_code ignored; exists(folder / kGenerationFile, ignored)) {
    generation_ = Settings::read(folder / kGenerationFile);
    if (generation_->is_in_use("eos_token_id")) read_end_tokens(*generation_);
  }
  origin = folder;
  mark_base();
}

Weights Decoder::weights_in(const std::filesystem::path& folder) const {
  return {folder / kWeightsFile, "pytorch_model.bin", [this](const std::string& name) {
            return name == text("{}.weight", kHead) ? name : own_name(name);
          }};
}

Files Decoder::files() const {
  Settings config = exported(architecture());
  config.set("tie_word_embeddings", head_->weight().is_same(tokens_.weight));
  // Left out, these would be the architecture's defaults, which are no tokens of this model.
  for (const char* key : {"bos_token_id", "eos_token_id"}) {
    if (config_.eos_token_ids.empty() && !config.has(key)) config.set(key, nullptr);
  }
  Files files{{kConfigFile, config.dump()}};
  if (generation_) files[kGenerationFile] = generation_->dump();
  return files;
}

std::unique_ptr<Decoder> make_decoder(const Settings& settings,
                                      const models::ModelOptions& options) {
  const std::string type = settings.word("model_type", "unstated");
  if (type == "gpt2") return std::make_unique<Gpt2>(settings, options);
  if (const Llama::Variant* variant = Llama::variant_named(type)) {
    return std::make_unique<Llama>(*variant, settings, options);
  }
  fail(
      "{}: the architecture is {}, and a causal language model must be gpt2, llama, mistral, qwen2 "
      "or qwen3",
      settings.source(), type);
}

}  // namespace shardgrad::detail
