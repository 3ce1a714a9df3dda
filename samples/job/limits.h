#pragma once

#include <shardgrad/nn/models/folder/limits.h>
#include <shardgrad/runtime/memory/host.h>

#include <cstdint>

// The limits on what flags and files may ask for.

namespace samples {

using shardgrad::detail::host_memory;
using shardgrad::detail::kMostLayers;
using shardgrad::detail::kMostSize;

/// Of threads in a rank, as in `sg::set_num_threads`.
constexpr std::int64_t kMostThreads = 1024;

}  // namespace samples
