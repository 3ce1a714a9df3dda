#pragma once

#include <filesystem>

#include "shardgrad/nn/tokenizers/pipeline/pipeline.h"

namespace shardgrad::detail {

/// Reads a Hugging Face folder's tokenizer, and refuses any setting that it would not follow.
Pipeline read_tokenizer(const std::filesystem::path& folder);

/// The tokenizer whose tokens are the bytes.
Pipeline byte_tokenizer();

}  // namespace shardgrad::detail
