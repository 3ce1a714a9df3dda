#pragma once

#include <shardgrad/autograd/files/replacement.h>
#include <shardgrad/nn/models/folder/file_names.h>
#include <filesystem>
#include <string>
#include <vector>

// What the files of a model's folder, or of an adapter's, are called.

namespace samples {

using shardgrad::detail::Files;
using shardgrad::detail::kAdapterConfigFile;
using shardgrad::detail::kAdapterWeightsFile;
using shardgrad::detail::kConfigFile;
using shardgrad::detail::kWeightsFile;

constexpr const char* kWeightsIndexFile = "model.safetensors.index.json";
/// Where a stopped run of train_gpt keeps its tokens.
constexpr const char* kTokensFile = "shardgrad-tokens.bin";

/// Every name that a file beside the weights can have.
std::vector<std::string> small_file_names();
/// Those, after the names of all weights in the folder.
std::vector<std::string> model_file_names(const std::filesystem::path& folder);

/// The path from which a folder's weights load: a model's, single or split, or else an adapter's.
/// Empty if it has neither.
std::filesystem::path weights_in(const std::filesystem::path& folder);

/// Whether there is such a path.
inline bool has_weights(const std::filesystem::path& folder) { return !weights_in(folder).empty(); }

}  // namespace samples
