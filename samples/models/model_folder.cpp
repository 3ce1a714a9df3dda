#include "models/model_folder.h"

#include <shardgrad/autograd/save.h>

#include <functional>
#include <numeric>

namespace samples {

namespace fs = std::filesystem;

bool has_weights(const fs::path& folder) {
  return fs::exists(folder / kWeightsFile) ||
         fs::exists((folder / kWeightsFile).concat(".index.json"));
}

ModelFolder::ModelFolder(fs::path path, const std::string& model_type) : path_(std::move(path)) {
  const std::string name = path_.string();
  if (!fs::is_directory(path_)) {
    refuse(
        "{} is not a folder; give one with {} and {}, as `hf download NAME --local-dir FOLDER` "
        "makes",
        name, kConfigFile, kWeightsFile);
  }
  const bool pickled = !has_weights(path_) && (fs::exists(path_ / "pytorch_model.bin") ||
                                               fs::exists(path_ / "pytorch_model.bin.index.json"));
  if (pickled) {
    refuse(
        "{} has its weights only as pytorch_model.bin, a pickle that needs Python; download its "
        "{}, or load it in transformers and call save_pretrained",
        name, kWeightsFile);
  }
  config_ = read_json(path_ / kConfigFile);
  if (const auto type = get<std::string>("model_type", "unstated"); type != model_type) {
    refuse("{} holds a model whose architecture is {}, and this program supports only {}", name,
           type, model_type);
  }
  if (!has_weights(path_)) refuse("{} has no {}", name, kWeightsFile);
  for (const auto& [tensor, shape] : shardgrad::read_header(path_ / kWeightsFile).shapes) {
    stored_ += std::accumulate(shape.begin(), shape.end(), 1.0, std::multiplies<>());
  }
}

std::int64_t ModelFolder::size(const char* key, std::int64_t fallback, std::int64_t limit) const {
  const std::int64_t value = get(key, fallback);
  if (value < 1 || value > limit) {
    refuse("{}: {} is {}, and must be from 1 to {}", (path_ / kConfigFile).string(), key, value,
           limit);
  }
  return value;
}

double ModelFolder::probability(const char* key, double fallback) const {
  const double value = get(key, fallback);
  if (value < 0 || value > 1) {
    refuse("{}: {} is {}, and must be from 0 to 1", (path_ / kConfigFile).string(), key, value);
  }
  return value;
}

void ModelFolder::require(const char* key, const Json& supported) const {
  require_setting(config_, key, supported, path_ / kConfigFile);
}

void ModelFolder::require_tokens(std::int64_t tokens, std::int64_t vectors) const {
  if (tokens > vectors) {
    refuse("{}: the tokenizer has {} tokens and the model only {}; they do not belong together",
           path_.string(), tokens, vectors);
  }
}

// A smaller difference is a missing head, or is left to `load`, which names the tensors.
void ModelFolder::require_parameters(double count) const {
  if (count > 2 * stored_) {
    refuse(
        "{}: the sizes in {} make {:.0f} parameters, and the weights have only {:.0f}; they do not "
        "belong together",
        path_.string(), kConfigFile, count, stored_);
  }
}

}  // namespace samples
