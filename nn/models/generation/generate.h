#pragma once

#include "shardgrad/nn/models/causal_lm.h"
#include "shardgrad/nn/models/networks/decoder.h"

namespace shardgrad::detail {

/// `CausalLM::generate`, for a decoder in evaluation mode.
std::vector<std::int64_t> generate(const Decoder& decoder, const std::vector<std::int64_t>& prompt,
                                   const models::GenerateOptions& options);

}  // namespace shardgrad::detail
