#pragma once

#include <filesystem>
#include <string>

#include "text/json.h"

namespace samples {

/// The names that transformers gives a model's two files.
constexpr const char* kConfigFile = "config.json";
constexpr const char* kWeightsFile = "model.safetensors";

/// Whether a folder has safetensors weights, single or split.
bool has_weights(const std::filesystem::path& folder);

/// A Hugging Face model's folder, with its configuration read and its weights checked.
class ModelFolder {
 public:
  /// Refuses a folder of another `model_type`, or one with no usable safetensors weights.
  ModelFolder(std::filesystem::path path, const std::string& model_type);

  const Json& config() const { return config_; }

  /// A setting of the configuration, or transformers' default for it.
  template <class T>
  T get(const char* key, T fallback) const {
    return setting(config_, key, fallback, path_ / kConfigFile);
  }
  /// The same for a size, which must be positive and below a bound far above any real model's.
  std::int64_t size(const char* key, std::int64_t fallback, std::int64_t limit = 1 << 24) const;
  /// The same for a probability.
  double probability(const char* key, double fallback) const;
  /// Refuses any other value of a setting.
  void require(const char* key, const Json& supported) const;
  /// Refuses a tokenizer with more tokens than the model has vectors.
  void require_tokens(std::int64_t tokens, std::int64_t vectors) const;

 private:
  std::filesystem::path path_;
  Json config_;
};

}  // namespace samples
