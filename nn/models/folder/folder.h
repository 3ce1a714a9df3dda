#pragma once

#include <map>

#include "shardgrad/autograd/folder_update.h"
#include "shardgrad/autograd/parameters.h"
#include "shardgrad/nn/models/folder/settings.h"
#include "shardgrad/nn/tokenizers/reading/files.h"

/// A Hugging Face folder, which holds a model or an adapter.
namespace shardgrad::detail {

// The names that transformers and PEFT give their files.
constexpr const char* kConfigFile = "config.json";
constexpr const char* kGenerationFile = "generation_config.json";
constexpr const char* kWeightsFile = "model.safetensors";
constexpr const char* kAdapterConfigFile = "adapter_config.json";
constexpr const char* kAdapterWeightsFile = "adapter_model.safetensors";
/// Ours: the classes of an adapter's head, for which PEFT has no place.
constexpr const char* kAdapterLabelsFile = "adapter_labels.json";

/// The config.json of a model's folder. Any other folder gets an error that says what it is.
Settings read_model_config(const std::filesystem::path& folder);
/// The same for an adapter's.
Settings read_adapter_config(const std::filesystem::path& folder);

/// Writes a model's folder. A meeting if any tensor is sharded.
void write_model(const std::filesystem::path& folder, const Parameters& tensors,
                 const Files& files);
/// The same for an adapter's.
void write_adapter(const std::filesystem::path& folder, const Parameters& tensors,
                   const Files& files);

}  // namespace shardgrad::detail
