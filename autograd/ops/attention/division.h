#pragma once

#include <vector>

#include "shardgrad/kernels/interface/attention.h"

namespace shardgrad::detail {

/// What one rank of a team computes of an attention, and the keys that it needs for that.
struct AttentionPortion {
  Range heads, key_heads, queries, keys;
};

/// A portion for each of so many ranks, with about as many visible pairs in each.
std::vector<AttentionPortion> divide_attention(const AttentionShape& shape, std::int64_t key_heads,
                                               int ranks);

}  // namespace shardgrad::detail
