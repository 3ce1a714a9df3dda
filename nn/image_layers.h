#pragma once

#include "shardgrad/autograd/ops/image.h"
#include "shardgrad/nn/module.h"
#include "shardgrad/nn/pooling_layers.h"

/// \file
/// The layers of a convolutional network, with PyTorch's names and initial values.

namespace shardgrad::nn {

/// What a convolution sees beyond the edges.
enum class PaddingMode : std::uint8_t {
  Zeros,      ///< As `pad`.
  Reflect,    ///< As `reflection_pad`.
  Replicate,  ///< As `replication_pad`.
  Circular,   ///< As `circular_pad`.
};

/// Options of `Conv2d`.
struct Conv2dOptions {
  Dims stride = 1;          ///< How far the kernel moves.
  Padding padding = 0;      ///< The margin on each side.
  Dims dilation = 1;        ///< The distance between the kernel's taps.
  std::int64_t groups = 1;  ///< How many blocks of channels are convolved apart.
  bool bias = true;         ///< Whether there is a bias.
  PaddingMode padding_mode = PaddingMode::Zeros;  ///< What the margin holds.
};

/// Options of `Conv1d`.
using Conv1dOptions = Conv2dOptions;
/// Options of `Conv3d`.
using Conv3dOptions = Conv2dOptions;

/// What `Conv1d`, `Conv2d` and `Conv3d` have.
class ConvNd : public Module {
 public:
  void visit(Visitor& visitor) override;
  /// From images of `in_channels` to images of `out_channels`.
  Tensor operator()(const Tensor& x) const;

  Tensor weight;  ///< [out_channels, in_channels / groups, sides...].
  Tensor bias;    ///< [out_channels], or undefined.

 private:
  friend class Conv1d;
  friend class Conv2d;
  friend class Conv3d;
  ConvNd(std::size_t sides, std::int64_t in_channels, std::int64_t out_channels,
         const Dims& kernel_size, const Conv2dOptions& options);

  std::size_t sides_;
  ConvOptions options_;
  PaddingMode padding_mode_;
};

/// `conv1d`.
class Conv1d : public ConvNd {
 public:
  /// Weight and bias start uniform within ±1 / √n, where n is the size of `weight[0]`.
  Conv1d(std::int64_t in_channels, std::int64_t out_channels, const Dims& kernel_size,
         const Conv1dOptions& options = {})
      : ConvNd(1, in_channels, out_channels, kernel_size, options) {}
};

/// `conv2d`.
class Conv2d : public ConvNd {
 public:
  /// Weight and bias start uniform within ±1 / √n, where n is the size of `weight[0]`.
  Conv2d(std::int64_t in_channels, std::int64_t out_channels, const Dims& kernel_size,
         const Conv2dOptions& options = {})
      : ConvNd(2, in_channels, out_channels, kernel_size, options) {}
};

/// `conv3d`.
class Conv3d : public ConvNd {
 public:
  /// Weight and bias start uniform within ±1 / √n, where n is the size of `weight[0]`.
  Conv3d(std::int64_t in_channels, std::int64_t out_channels, const Dims& kernel_size,
         const Conv3dOptions& options = {})
      : ConvNd(3, in_channels, out_channels, kernel_size, options) {}
};

/// Options of `ConvTranspose2d`.
struct ConvTranspose2dOptions {
  Dims stride = 1;          ///< How far the kernel moves.
  Dims padding = 0;         ///< What is cropped from each side.
  Dims output_padding = 0;  ///< What is added to the end of each side.
  std::int64_t groups = 1;  ///< How many blocks of channels are convolved apart.
  bool bias = true;         ///< Whether there is a bias.
  Dims dilation = 1;        ///< The distance between the kernel's taps.
};

/// Options of `ConvTranspose1d`.
using ConvTranspose1dOptions = ConvTranspose2dOptions;
/// Options of `ConvTranspose3d`.
using ConvTranspose3dOptions = ConvTranspose2dOptions;

/// What `ConvTranspose1d`, `ConvTranspose2d` and `ConvTranspose3d` have.
class ConvTransposeNd : public Module {
 public:
  void visit(Visitor& visitor) override;
  /// From images of `in_channels` to images of `out_channels`.
  Tensor operator()(const Tensor& x) const;

  Tensor weight;  ///< [in_channels, out_channels / groups, sides...].
  Tensor bias;    ///< [out_channels], or undefined.

 private:
  friend class ConvTranspose1d;
  friend class ConvTranspose2d;
  friend class ConvTranspose3d;
  ConvTransposeNd(std::size_t sides, std::int64_t in_channels, std::int64_t out_channels,
                  const Dims& kernel_size, const ConvTranspose2dOptions& options);

  std::size_t sides_;
  ConvTransposeOptions options_;
};

/// `conv_transpose1d`.
class ConvTranspose1d : public ConvTransposeNd {
 public:
  /// Weight and bias start uniform within ±1 / √n, where n is the size of `weight[0]`.
  ConvTranspose1d(std::int64_t in_channels, std::int64_t out_channels, const Dims& kernel_size,
                  const ConvTranspose1dOptions& options = {})
      : ConvTransposeNd(1, in_channels, out_channels, kernel_size, options) {}
};

/// `conv_transpose2d`.
class ConvTranspose2d : public ConvTransposeNd {
 public:
  /// Weight and bias start uniform within ±1 / √n, where n is the size of `weight[0]`.
  ConvTranspose2d(std::int64_t in_channels, std::int64_t out_channels, const Dims& kernel_size,
                  const ConvTranspose2dOptions& options = {})
      : ConvTransposeNd(2, in_channels, out_channels, kernel_size, options) {}
};

/// `conv_transpose3d`.
class ConvTranspose3d : public ConvTransposeNd {
 public:
  /// Weight and bias start uniform within ±1 / √n, where n is the size of `weight[0]`.
  ConvTranspose3d(std::int64_t in_channels, std::int64_t out_channels, const Dims& kernel_size,
                  const ConvTranspose3dOptions& options = {})
      : ConvTransposeNd(3, in_channels, out_channels, kernel_size, options) {}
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
