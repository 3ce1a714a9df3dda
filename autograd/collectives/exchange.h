#pragma once

#include <vector>

#include "shardgrad/autograd/collectives/peers.h"

namespace shardgrad::detail {

/// Part of a tensor: a range of each dimension.
using Box = std::vector<Range>;

/// How the parts of one tensor change hands. Each rank of the team has a box of it, and gets
/// another. Where several had an element, it gets their sum. So the transpose has the two lists
/// swapped.
struct Passage {
  std::vector<Box> from, to;
  /// Whether each element lies in just one box of that list, so that nothing need be added up.
  bool from_tiles = true, to_tiles = true;
  /// Whether no rank differentiates the tensor.
  bool constant = false;
};

/// This rank's new box of each tensor, from the one that it has, in one meeting. The team's peers
/// must repeat. It compares the passages, the types and `agreed`.
std::vector<Tensor> exchange(const Peers& peers, const Meeting& meeting,
                             const std::vector<Tensor>& tensors,
                             const std::vector<Passage>& passages, Digest agreed = {});

/// Runs of these lengths, one after the other.
std::vector<Range> runs_of_lengths(const std::vector<std::int64_t>& lengths);

}  // namespace shardgrad::detail
