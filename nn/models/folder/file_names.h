#pragma once

// The names that transformers and PEFT give their files.

namespace shardgrad::detail {

constexpr const char* kConfigFile = "config.json";
constexpr const char* kGenerationFile = "generation_config.json";
constexpr const char* kWeightsFile = "model.safetensors";
constexpr const char* kAdapterConfigFile = "adapter_config.json";
constexpr const char* kAdapterWeightsFile = "adapter_model.safetensors";
/// Ours: the classes of an adapter's head, for which PEFT has no place.
constexpr const char* kAdapterLabelsFile = "adapter_labels.json";

}  // namespace shardgrad::detail
