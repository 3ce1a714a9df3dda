#pragma once

#include <map>

#include "shardgrad/autograd/files/replacement.h"
#include "shardgrad/autograd/parameters.h"
#include "shardgrad/nn/models/folder/file_names.h"
#include "shardgrad/nn/models/folder/settings.h"

/// A Hugging Face folder, which holds a model or an adapter.
namespace shardgrad::detail {

/// The names of all files that hold the weights of this name: the file, or an index and its parts.
std::vector<std::string> weight_file_names(const std::filesystem::path& folder, const char* name);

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
