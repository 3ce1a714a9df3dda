#pragma once

#include "shardgrad/autograd/recompute/invocation.h"
#include "shardgrad/sharding/tensors/shards.h"

namespace shardgrad::detail {

/// Meets, and combines a plain array over all ranks, as float32 for bfloat16. It may then run out
/// of memory on one rank, so it belongs inside `all_or_none`.
Received reduce_over_ranks(Shards& world, const Meeting& meeting, const Array& values,
                           Collective::Kind kind = Collective::Kind::Sum);

}  // namespace shardgrad::detail
