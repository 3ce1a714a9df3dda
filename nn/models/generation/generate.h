#pragma once

#include "shardgrad/nn/models/causal_lm.h"
#include "shardgrad/nn/models/networks/decoder.h"

namespace shardgrad::detail {

/// `CausalLM::generate_batch`.
std::vector<std::vector<std::int64_t>> generate(
    const Decoder& decoder, const std::vector<std::vector<std::int64_t>>& prompts,
    const models::GenerateOptions& options,
    const std::function<void(std::size_t, std::int64_t)>& on_token);

}  // namespace shardgrad::detail
