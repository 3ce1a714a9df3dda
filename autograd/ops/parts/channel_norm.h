#pragma once

#include "shardgrad/autograd/collectives/peers.h"
#include "shardgrad/runtime/memory/array.h"

namespace shardgrad::detail {

/// How the statistics that batch norm used depend on its input.
struct ChannelNorm {
  double eps = 0;
  /// How many values a channel has on all ranks, or 0 if the statistics are constants.
  double count = 0;
  /// Whom the derivatives meet, and the number of their call. Constants need no one.
  Peers peers{};
  std::uint64_t call = 0;
  /// Whether they are the batch's own, with a graph or without.
  bool of_batch = false;
};

/// Records the kernel's result `y`, for which it wrote these statistics.
Tensor record_channel_norm(const ChannelNorm& norm, const Array& y, const Array& statistics,
                           const Tensor& x, const Tensor& weight, const Tensor& bias);

}  // namespace shardgrad::detail
