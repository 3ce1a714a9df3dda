#pragma once

#include <cstdint>

// The limits on what flags and files may ask for.
namespace samples {

/// Of layers in a model.
constexpr std::int64_t kMostLayers = 10'000;
/// Of a width, a sequence or a batch.
constexpr std::int64_t kMostSize = 1 << 24;
/// Of threads in a rank, as in `sg::set_num_threads`.
constexpr std::int64_t kMostThreads = 1024;

}  // namespace samples
