#pragma once

#include "shardgrad/autograd/collectives/peers.h"

/// Combining a team's tensors, so that each rank gets all of the result.
namespace shardgrad::detail {

/// Meets, and combines a plain array over the team, as float32 for bfloat16. It may then run out of
/// memory on one rank, so it belongs inside `all_or_none`.
Received reduce_over_ranks(const Peers& peers, const Meeting& meeting, const Array& values,
                           Collective::Kind kind = Collective::Kind::Sum);

/// The differentiable sum, at that meeting, on every rank or on none.
Tensor sum_on_all(const Peers& peers, const Meeting& meeting, const Tensor& own);

/// See `Ranks::all_reduce`.
Tensor all_reduce(const Peers& peers, const Tensor& x, ReduceOp op);

}  // namespace shardgrad::detail
