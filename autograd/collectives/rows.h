#pragma once

#include "shardgrad/autograd/collectives/peers.h"

/// The two collectives on a tensor that has a row for each rank. Each is the other's transpose.
namespace shardgrad::detail {

/// See `Ranks::all_gather`.
Tensor all_gather(const Peers& peers, const Tensor& x);

/// The sum over the team of this rank's row, at that meeting. It belongs inside `all_or_none`.
Tensor sum_of_rows(const Peers& peers, const Meeting& meeting, const Tensor& x);

}  // namespace shardgrad::detail
