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
  /// Calls an op with the images and then these arguments.
  template <class Op, class... Arguments>
  PoolNd(Op op, const Dims& size, const Arguments&... more)
      : pool_([=](const Tensor& x) { return op(x, size, more...); }) {}

 private:
  std::function<Tensor(const Tensor&)> pool_;
};

/// `avg_pool1d`.
class AvgPool1d : public PoolNd {
 public:
  /// Averages windows of this size.
  explicit AvgPool1d(const Dims& kernel_size, const PoolOptions& options = {})
      : PoolNd(avg_pool1d, kernel_size, options) {}
};

/// `avg_pool2d`.
class AvgPool2d : public PoolNd {
 public:
  /// Averages windows of this size.
  explicit AvgPool2d(const Dims& kernel_size, const PoolOptions& options = {})
      : PoolNd(avg_pool2d, kernel_size, options) {}
};

/// `avg_pool3d`.
class AvgPool3d : public PoolNd {
 public:
  /// Averages windows of this size.
  explicit AvgPool3d(const Dims& kernel_size, const PoolOptions& options = {})
      : PoolNd(avg_pool3d, kernel_size, options) {}
};

/// `max_pool1d`.
class MaxPool1d : public PoolNd {
 public:
  /// Takes the largest value of windows of this size.
  explicit MaxPool1d(const Dims& kernel_size, const PoolOptions& options = {})
      : PoolNd(max_pool1d, kernel_size, options) {}
};

/// `max_pool2d`.
class MaxPool2d : public PoolNd {
 public:
  /// Takes the largest value of windows of this size.
  explicit MaxPool2d(const Dims& kernel_size, const PoolOptions& options = {})
      : PoolNd(max_pool2d, kernel_size, options) {}
};

/// `max_pool3d`.
class MaxPool3d : public PoolNd {
 public:
  /// Takes the largest value of windows of this size.
  explicit MaxPool3d(const Dims& kernel_size, const PoolOptions& options = {})
      : PoolNd(max_pool3d, kernel_size, options) {}
};

/// `adaptive_avg_pool1d`.
class AdaptiveAvgPool1d : public PoolNd {
 public:
  /// Gives sides of this size.
  explicit AdaptiveAvgPool1d(const Dims& output_size) : PoolNd(adaptive_avg_pool1d, output_size) {}
};

/// `adaptive_avg_pool2d`.
class AdaptiveAvgPool2d : public PoolNd {
 public:
  /// Gives sides of this size.
  explicit AdaptiveAvgPool2d(const Dims& output_size) : PoolNd(adaptive_avg_pool2d, output_size) {}
};

/// `adaptive_avg_pool3d`.
class AdaptiveAvgPool3d : public PoolNd {
 public:
  /// Gives sides of this size.
  explicit AdaptiveAvgPool3d(const Dims& output_size) : PoolNd(adaptive_avg_pool3d, output_size) {}
};

/// `adaptive_max_pool1d`.
class AdaptiveMaxPool1d : public PoolNd {
 public:
  /// Gives sides of this size.
  explicit AdaptiveMaxPool1d(const Dims& output_size) : PoolNd(adaptive_max_pool1d, output_size) {}
};

/// `adaptive_max_pool2d`.
class AdaptiveMaxPool2d : public PoolNd {
 public:
  /// Gives sides of this size.
  explicit AdaptiveMaxPool2d(const Dims& output_size) : PoolNd(adaptive_max_pool2d, output_size) {}
};

/// `adaptive_max_pool3d`.
class AdaptiveMaxPool3d : public PoolNd {
 public:
  /// Gives sides of this size.
  explicit AdaptiveMaxPool3d(const Dims& output_size) : PoolNd(adaptive_max_pool3d, output_size) {}
};

}  // namespace shardgrad::nn
