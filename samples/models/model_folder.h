#pragma once

#include <filesystem>
#include <string>

#include "job/limits.h"
#include "text/plumbing.h"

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
  /// The same for a size, which must be from 1 to `limit`.
  std::int64_t size(const char* key, std::int64_t fallback, std::int64_t limit = kMostSize) const;
  /// The same for a probability.
  double probability(const char* key, double fallback) const;
  /// Refuses any other value of a setting.
  void require(const char* key, const Json& supported) const;
  /// Refuses a tokenizer with more tokens than the model has vectors.
  void require_tokens(std::int64_t tokens, std::int64_t vectors) const;
  /// Refuses a configuration of far more parameters than the weights have, before they take memory.
  void require_parameters(double count) const;

 private:
  std::filesystem::path path_;
  Json config_;
  double stored_ = 0;  // How many numbers the weights hold.
};

}  // namespace samples
