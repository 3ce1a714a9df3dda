#pragma once

#include "shardgrad/autograd/collectives/peers.h"
#include "shardgrad/autograd/ops/attention/fused.h"

namespace shardgrad::detail {

/// Attention over a sequence of which each rank of `options.across` has a run. The operands are
/// this rank's, as in tiled.h, and so are the ids of [batch, positions], if the options have any.
///
/// The ranks trade their runs of all heads for all that some heads need, attend, and trade back. As
/// far as the key heads go round, each takes whole heads. Ranks that must share heads take a run of
/// the queries each, cut so that all see equally many keys, and the keys that it sees.
Tensor attend_across(const std::vector<Tensor>& operands,
                     const std::vector<std::int64_t>& segment_ids, const AttentionOptions& options);

}  // namespace shardgrad::detail
