#pragma once

#include <filesystem>
#include <map>
#include <string>

// What the files of a model's folder, or of an adapter's, are called.

namespace samples {

/// Small files by name, with their bytes.
using Files = std::map<std::string, std::string>;

constexpr const char* kAdapterConfigFile = "adapter_config.json";
constexpr const char* kAdapterWeightsFile = "adapter_model.safetensors";
constexpr const char* kConfigFile = "config.json";
constexpr const char* kWeightsFile = "model.safetensors";
constexpr const char* kWeightsIndexFile = "model.safetensors.index.json";
/// Where a stopped run of train_gpt keeps its tokens.
constexpr const char* kTokensFile = "shardgrad-tokens.bin";

/// What a folder has of a model, an adapter or a tokenizer, beside the weights.
Files small_files_in(const std::filesystem::path& folder);

/// The path from which a folder's weights load: a model's, single or split, or else an adapter's.
/// Empty if it has neither.
std::filesystem::path weights_in(const std::filesystem::path& folder);

/// Whether there is such a path.
inline bool has_weights(const std::filesystem::path& folder) { return !weights_in(folder).empty(); }

}  // namespace samples
