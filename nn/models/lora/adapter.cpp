#include "shardgrad/nn/models/lora/adapter.h"

#include <algorithm>
#include <cmath>
#include <set>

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
      "init_lora_weights",
      // These depend on the model, and the tensors show whether they fit it.
      "modules_to_save", "task_type", "fan_in_fan_out", "auto_mapping", "base_model_name_or_path",
      "inference_mode", "layers_pattern", "megatron_core", "peft_version", "qalora_group_size",
      "revision", "runtime_config"};
  for (const std::string& key : config.in_use()) {
    if (!known.contains(key)) config.refuse(key.c_str(), "and only plain LoRA is supported");
  }
  config.one_of("bias", {"none"});
  // The other ways, such as "pissa", change the base model's weights.
  if (config.is_word("init_lora_weights")) {
    config.one_of("init_lora_weights", {"gaussian", "eva", "orthogonal"});
  }
}

}  // namespace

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
  return {options.r, alpha, options.lora_dropout, false, options.target_modules, {}};
}

Adapter Adapter::from(const Settings& config) {
  if (config.word("peft_type", "") != "LORA") {
    config.refuse("peft_type", "and only \"LORA\" is supported");
  }
  refuse_variants(config);
  Adapter adapter{config.size("r", 8),
                  config.number("lora_alpha", 8),
                  config.probability("lora_dropout", 0),
                  config.flag("use_rslora", false),
                  config.words("target_modules"),
                  {}};
  if (adapter.names.empty()) config.refuse("target_modules", "and must name the adapted layers");
  if (config.is_word("target_modules")) {
    adapter.pattern = adapter.names[0] == "all-linear" ? R"(.*\.\d+\..*)" : adapter.names[0];
    adapter.names.clear();
    try {
      adapter.targets("");
    } catch (const Error& cause) {
      config.refuse("target_modules", text("and {}", cause.what()));
    }
  }
  return adapter;
}

bool Adapter::targets(const std::string& layer) const {
  bool found = std::any_of(names.begin(), names.end(),
                           [&](const std::string& end) { return ends_in(layer, end); });
  if (pattern) {
    Regex(text(R"(\A(?:{})\z)", *pattern)).split(layer, [&](std::string_view, bool matched) {
      found = found || matched;
    });
  }
  return found;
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
  config.set("target_modules", pattern ? Settings::Value(*pattern) : names);
  config.set("bias", "none");
  return config;
}

bool ends_in(const std::string& name, const std::string& end) {
  return name == end || name.ends_with("." + end);
}

}  // namespace shardgrad::detail
