#pragma once

#include "shardgrad/autograd/ops/image.h"
#include "shardgrad/nn/module.h"

/// \file
/// The layers of a convolutional network, with PyTorch's names and initial values.

namespace shardgrad::nn {

/// Options of `Conv2d`.
struct Conv2dOptions {
  Dims stride = 1;          ///< How far the kernel moves.
  Dims padding = 0;         ///< Zeros on each side.
  Dims dilation = 1;        ///< The distance between the kernel's taps.
  std::int64_t groups = 1;  ///< How many blocks of channels are convolved apart.
  bool bias = true;         ///< Whether there is a bias.
};

/// `conv2d`.
class Conv2d : public Module {
 public:
  /// Weight and bias start uniform within ±1 / √n, where n is the size of `weight[0]`.
  Conv2d(std::int64_t in_channels, std::int64_t out_channels, const Dims& kernel_size,
         const Conv2dOptions& options = {});

  void visit(Visitor& visitor) override;
  /// From images of `in_channels` to images of `out_channels`.
  Tensor operator()(const Tensor& x) const;

  Tensor weight;  ///< [out_channels, in_channels / groups, height, width].
  Tensor bias;    ///< [out_channels], or undefined.

 private:
  ConvOptions options_;
};

/// Options of `ConvTranspose2d`.
struct ConvTranspose2dOptions {
  Dims stride = 1;          ///< How far the kernel moves.
  Dims padding = 0;         ///< What is cropped from each side.
  Dims output_padding = 0;  ///< What is added to the bottom and the right.
  std::int64_t groups = 1;  ///< How many blocks of channels are convolved apart.
  bool bias = true;         ///< Whether there is a bias.
  Dims dilation = 1;        ///< The distance between the kernel's taps.
};

/// `conv_transpose2d`.
class ConvTranspose2d : public Module {
 public:
  /// Weight and bias start uniform within ±1 / √n, where n is the size of `weight[0]`.
  ConvTranspose2d(std::int64_t in_channels, std::int64_t out_channels, const Dims& kernel_size,
                  const ConvTranspose2dOptions& options = {});

  void visit(Visitor& visitor) override;
  /// From images of `in_channels` to images of `out_channels`.
  Tensor operator()(const Tensor& x) const;

  Tensor weight;  ///< [in_channels, out_channels / groups, height, width].
  Tensor bias;    ///< [out_channels], or undefined.

 private:
  ConvTransposeOptions options_;
};

/// `avg_pool2d`.
class AvgPool2d : public Module {
 public:
  /// Averages windows of this size.
  explicit AvgPool2d(const Dims& kernel_size, const PoolOptions& options = {})
      : kernel_size_(kernel_size), options_(options) {}

  void visit(Visitor& /*visitor*/) override {}
  /// Smaller images.
  Tensor operator()(const Tensor& x) const { return avg_pool2d(x, kernel_size_, options_); }

 private:
  Dims kernel_size_;
  PoolOptions options_;
};

/// `max_pool2d`.
class MaxPool2d : public Module {
 public:
  /// Takes the largest value of windows of this size.
  explicit MaxPool2d(const Dims& kernel_size, const PoolOptions& options = {})
      : kernel_size_(kernel_size), options_(options) {}

  void visit(Visitor& /*visitor*/) override {}
  /// Smaller images.
  Tensor operator()(const Tensor& x) const { return max_pool2d(x, kernel_size_, options_); }

 private:
  Dims kernel_size_;
  PoolOptions options_;
};

/// `upsample_nearest2d`.
class Upsample : public Module {
 public:
  /// Repeats each pixel this many times.
  explicit Upsample(const Dims& scale_factor) : scale_factor_(scale_factor) {}

  void visit(Visitor& /*visitor*/) override {}
  /// Larger images.
  Tensor operator()(const Tensor& x) const { return upsample_nearest2d(x, scale_factor_); }

 private:
  Dims scale_factor_;
};

}  // namespace shardgrad::nn
