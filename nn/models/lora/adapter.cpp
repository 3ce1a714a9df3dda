#include "shardgrad/nn/models/lora/adapter.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "shardgrad/nn/models/lora/residual.h"
#include "shardgrad/nn/tokenizers/text/regex.h"
#include "shardgrad/runtime/numbers/classify.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

/// PEFT gains variants with each release, and each is off unless its key says something. So any key
/// in use is refused, but for those that are read here or cannot change a result.
void refuse_variants(const Settings& config) {
  const std::set<std::string> known{
      "peft_type", "r", "lora_alpha", "lora_dropout", "use_rslora", "target_modules", "bias",
      "init_lora_weights", "eva_config", "exclude_modules", "ensure_weight_tying",
      // These depend on the model, and the tensors show whether they fit it.
      "modules_to_save", "task_type", "fan_in_fan_out", "auto_mapping", "base_model_name_or_path",
      "inference_mode", "layers_pattern", "megatron_core", "peft_version", "qalora_group_size",
      "revision", "runtime_config"};
  for (const std::string& key : config.in_use()) {
    if (!known.contains(key)) config.refuse(key.c_str(), "and only plain LoRA is supported");
  }
  config.one_of("bias", {"none"});
  if (!config.is_word("init_lora_weights")) return;
  const std::string method = config.word("init_lora_weights", "");
  const std::set<std::string> plain{"gaussian", "Gaussian", "eva", "orthogonal", "mica", "nora"};
  if (plain.contains(method) || splits_weights(method)) return;
  config.refuse("init_lora_weights",
                "which changes the base's weights in a way that the folder does not record; save "
                "it again with PEFT's path_initial_model_for_weight_conversion");
}

}  // namespace

Selection Selection::from(const Settings& config, const char* key) {
  if (!config.is_word(key)) return {config.words(key)};
  const std::string word = config.word(key, "");
  Selection selection{{}, word == "all-linear" ? R"(.*\.\d+\..*|.*pooler\.dense)" : word};
  try {
    selection.contains("");
  } catch (const Error& cause) {
    config.refuse(key, text("and {}", cause.what()));
  }
  return selection;
}

bool Selection::contains(const std::string& layer) const {
  bool found = std::any_of(names.begin(), names.end(),
                           [&](const std::string& end) { return ends_in(layer, end); });
  if (pattern) {
    Regex(text(R"(\A(?:{})\z)", *pattern)).split(layer, [&](std::string_view, bool matched) {
      found = found || matched;
    });
  }
  return found;
}

Adapter Adapter::from(const models::LoraOptions& options) {
  if (options.r < 1 || options.r > kMostSize) {
    fail("add_adapter: the rank r is {}, and must be from 1 to {}", options.r, kMostSize);
  }
  const double alpha = options.lora_alpha.value_or(2 * static_cast<double>(options.r));
  if (!is_finite(alpha) || alpha <= 0) {
    fail("add_adapter: lora_alpha is {}, and must be above 0", alpha);
  }
  if (!(options.lora_dropout >= 0 && options.lora_dropout <= 1)) {
    fail("add_adapter: lora_dropout is {}, and must be from 0 to 1", options.lora_dropout);
  }
  return {options.r,
          alpha,
          options.lora_dropout,
          false,
          {options.target_modules},
          {},
          options.modules_to_save,
          options.ensure_weight_tying};
}

Adapter Adapter::from(const Settings& config) {
  if (config.word("peft_type", "") != "LORA") {
    config.refuse("peft_type", "and only \"LORA\" is supported");
  }
  refuse_variants(config);
  if (!config.is_in_use("target_modules")) {
    config.refuse("target_modules", "and must name the adapted layers");
  }
  return {config.size("r", 8),
          config.number("lora_alpha", 8),
          config.probability("lora_dropout", 0),
          config.flag("use_rslora", false),
          Selection::from(config, "target_modules"),
          Selection::from(config, "exclude_modules"),
          config.words("modules_to_save"),
          config.flag("ensure_weight_tying", false)};
}

bool Adapter::targets(const std::string& layer) const {
  return included.contains(layer) && !excluded.contains(layer) && !copies(layer + ".");
}

bool Adapter::copies(const std::string& parameter) const {
  return std::any_of(modules_to_save.begin(), modules_to_save.end(),
                     [&](const std::string& end) { return lies_in(parameter, end); });
}

double Adapter::scale() const {
  const auto r = static_cast<double>(rank);
  return alpha / (rank_stabilised ? std::sqrt(r) : r);
}

Settings Adapter::config() const {
  Settings config;
  config.set("peft_type", "LORA");
  config.set("r", rank);
  config.set("lora_alpha", alpha);
  config.set("lora_dropout", dropout);
  config.set("use_rslora", rank_stabilised);
  config.set("target_modules", included.value());
  if (excluded.pattern || !excluded.names.empty()) config.set("exclude_modules", excluded.value());
  if (!modules_to_save.empty()) config.set("modules_to_save", modules_to_save);
  if (keeps_ties) config.set("ensure_weight_tying", true);
  config.set("bias", "none");
  return config;
}

bool lies_in(const std::string& parameter, const std::string& end) {
  return ("." + parameter).find("." + end + ".") != std::string::npos;
}

bool ends_in(const std::string& name, const std::string& end) {
  return name == end || name.ends_with("." + end);
}

}  // namespace shardgrad::detail
