#pragma once

#include "shardgrad/autograd/ops/image.h"
#include "shardgrad/nn/module.h"

/// \file
/// The pooling ops as layers, with PyTorch's names.

namespace shardgrad::nn {

/// What the pooling layers have.
class PoolNd : public Module {
 public:
  void visit(Visitor& /*visitor*/) override {}
  /// The pooled images.
  Tensor operator()(const Tensor& x) const { return pool_(x); }

 protected:
  std::function<Tensor(const Tensor&)> pool_;  ///< The op, with its other arguments.
};

/// Pools by windows of a given size.
template <auto& op>
struct WindowPool : PoolNd {
  /// With the op's arguments.
  explicit WindowPool(const Dims& kernel_size, const PoolOptions& options = {}) {
    pool_ = [=](const Tensor& x) { return op(x, kernel_size, options); };
  }
};

/// Pools to sides of a given size.
template <auto& op>
struct AdaptivePool : PoolNd {
  /// With the op's argument.
  explicit AdaptivePool(const Dims& output_size) {
    pool_ = [=](const Tensor& x) { return op(x, output_size); };
  }
};

/// \name The layers
/// @{
/// Each calls the op that it is named after.
struct AvgPool1d : WindowPool<avg_pool1d> {
  using WindowPool::WindowPool;
};
struct AvgPool2d : WindowPool<avg_pool2d> {
  using WindowPool::WindowPool;
};
struct AvgPool3d : WindowPool<avg_pool3d> {
  using WindowPool::WindowPool;
};
struct MaxPool1d : WindowPool<max_pool1d> {
  using WindowPool::WindowPool;
};
struct MaxPool2d : WindowPool<max_pool2d> {
  using WindowPool::WindowPool;
};
struct MaxPool3d : WindowPool<max_pool3d> {
  using WindowPool::WindowPool;
};
struct AdaptiveAvgPool1d : AdaptivePool<adaptive_avg_pool1d> {
  using AdaptivePool::AdaptivePool;
};
struct AdaptiveAvgPool2d : AdaptivePool<adaptive_avg_pool2d> {
  using AdaptivePool::AdaptivePool;
};
struct AdaptiveAvgPool3d : AdaptivePool<adaptive_avg_pool3d> {
  using AdaptivePool::AdaptivePool;
};
struct AdaptiveMaxPool1d : AdaptivePool<adaptive_max_pool1d> {
  using AdaptivePool::AdaptivePool;
};
struct AdaptiveMaxPool2d : AdaptivePool<adaptive_max_pool2d> {
  using AdaptivePool::AdaptivePool;
};
struct AdaptiveMaxPool3d : AdaptivePool<adaptive_max_pool3d> {
  using AdaptivePool::AdaptivePool;
};
/// @}

}  // namespace shardgrad::nn
