#pragma once

#include "shardgrad/autograd/ops/batch_norm.h"
#include "shardgrad/autograd/ops/parts/running_statistics.h"

namespace shardgrad::detail {

/// `batch_norm`, which can also count its batches without reading the count. Across ranks,
/// `layer` tells apart the layers that have no sharded tensor.
Tensor counting_batch_norm(const Tensor& x, const RunningStatistics& running, const Tensor& weight,
                           const Tensor& bias, const BatchNormOptions& options, std::int64_t layer);

}  // namespace shardgrad::detail
