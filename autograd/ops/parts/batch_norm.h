#pragma once

#include "shardgrad/autograd/ops/batch_norm.h"

namespace shardgrad::detail {

/// What batch norm remembers of earlier batches. Any of the tensors may be undefined.
struct RunningStatistics {
  Tensor mean, variance;
  /// Gets 1 added in training.
  Tensor batches{};
  /// Whether all batches count the same, whatever the momentum.
  bool averages = false;
};

/// `batch_norm`, which can also count its batches without reading the count.
Tensor counting_batch_norm(const Tensor& x, const RunningStatistics& running, const Tensor& weight,
                           const Tensor& bias, const BatchNormOptions& options);

}  // namespace shardgrad::detail
