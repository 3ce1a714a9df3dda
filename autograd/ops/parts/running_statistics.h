#pragma once

#include "shardgrad/autograd/tensor.h"
#include "shardgrad/kernels/calls/batch_norm.h"

namespace shardgrad::detail {

/// What batch norm remembers of earlier batches. Any of the tensors may be undefined.
struct RunningStatistics {
  Tensor mean, variance;
  /// Gets 1 added in training.
  Tensor batches{};
  /// Whether all batches count the same, whatever the momentum.
  bool averages = false;

  /// Moves them towards those of a finished pass. For sharded ones that is a meeting, at which they
  /// move by the mean of the ranks' moves, unless the batch was `of_all_ranks` already.
  void follow(const BatchNormPass& pass, double momentum, bool of_all_ranks) const;
};

}  // namespace shardgrad::detail
