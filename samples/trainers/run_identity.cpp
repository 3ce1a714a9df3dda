#include "trainers/run_identity.h"

#include <fmt/format.h>
#include <shardgrad/shardgrad.h>

#include "text/json.h"
#include "trainers/folder_files.h"

namespace samples {
namespace {

namespace fs = std::filesystem;

std::string line(const std::string& what, const std::string& before, const std::string& now) {
  const auto shown = [](const std::string& value) { return value.empty() ? "not given" : value; };
  return before == now ? ""
                       : fmt::format("\n  {} was {:.200}, and is {:.200} now", what, shown(before),
                                     shown(now));
}

std::string setting_differences(const Json& before, const Json& now) {
  Json all = before;
  all.update(now);
  for (const char* idle : {"_name_or_path", "architectures", "dtype", "torch_dtype",
                           "transformers_version", "use_cache"}) {
    all.erase(idle);
  }
  std::string lines;
  for (const auto& item : all.items()) {
    const Json old_value = before.value(item.key(), Json());
    const Json new_value = now.value(item.key(), Json());
    const auto shown = [](const Json& value) { return value.is_null() ? "" : value.dump(); };
    if (old_value != new_value) {
      lines += line("the model's " + item.key(), shown(old_value), shown(new_value));
    }
  }
  return lines;
}

}  // namespace

RunIdentity saved_identity(const fs::path& folder) {
  shardgrad::FolderUpdate::finish(folder);
  for (const fs::path& place : {fs::path(shardgrad::FolderUpdate::staging(folder)), folder}) {
    if (!has_weights(place)) continue;
    RunIdentity notes = shardgrad::read_header(weights_in(place)).metadata;
    if (notes.contains(kStepKey)) return notes;
  }
  return {};
}

std::string differences(const fs::path& folder, RunIdentity noted, const RunIdentity& now) {
  std::string lines;
  for (const auto& [key, value] : now) {
    if (key != kConfigKey) lines += line(key, noted[key], value);
  }
  if (!lines.empty() || !now.contains(kConfigKey)) return lines;
  const Json settings = parse_json(now.at(kConfigKey), kConfigKey);
  if (noted.contains(kConfigKey)) {
    return setting_differences(parse_json(noted[kConfigKey], kConfigKey), settings);
  }
  // The first release wrote some defaults out, and left one out.
  Json before = read_json(folder / kConfigFile);
  for (const char* key : {"layer_norm_epsilon", "n_inner", "tie_word_embeddings"}) {
    if (!before.contains(key) || settings.value(key, Json()).is_null()) {
      before[key] = settings.value(key, Json());
    }
  }
  return setting_differences(before, settings);
}

}  // namespace samples
