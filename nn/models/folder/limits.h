#pragma once

#include <cstdint>

// The limits on what a configuration may ask for. Each is far above any real model's.

namespace shardgrad::detail {

/// Of layers in a model.
constexpr std::int64_t kMostLayers = 10'000;
/// Of a width, a vocabulary, a sequence or a batch.
constexpr std::int64_t kMostSize = 1 << 24;
/// Of parameters in a model. Their bytes can then be counted in 64 bits.
constexpr double kMostParameters = 1e13;

}  // namespace shardgrad::detail
