#pragma once

#include "shardgrad/autograd/recompute/run.h"
#include "shardgrad/sharding/tensors/shards.h"

namespace shardgrad::detail {

/// Meets, and sums a plain array over all ranks, as float32 for bfloat16.
Received sum_over_ranks(Shards& world, Meeting meeting, const Array& values);

}  // namespace shardgrad::detail
