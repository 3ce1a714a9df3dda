#pragma once

#include "shardgrad/autograd/tensor.h"

/// \file
/// Ops on images of [batch, channels, height, width], or of [channels, height, width].
/// A kernel size, stride, padding or the like is one number for both sides, or {height, width}.

namespace shardgrad {

/// Options of `conv2d`.
struct ConvOptions {
  Dims stride = 1;          ///< How far the kernel moves.
  Dims padding = 0;         ///< Zeros on each side.
  Dims dilation = 1;        ///< The distance between the kernel's taps.
  std::int64_t groups = 1;  ///< How many blocks of channels are convolved apart.
};

/// The cross-correlation with a weight of [out, in / groups, height, width], plus a bias of [out].
Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
              const ConvOptions& options = {});

/// Options of `conv_transpose2d`: those of the convolution that it is the transpose of.
struct ConvTransposeOptions {
  Dims stride = 1;          ///< How far the kernel moves.
  Dims padding = 0;         ///< What is cropped from each side.
  Dims output_padding = 0;  ///< What is added to the bottom and the right.
  std::int64_t groups = 1;  ///< How many blocks of channels are convolved apart.
  Dims dilation = 1;        ///< The distance between the kernel's taps.
};

/// The transpose of `conv2d`, for a weight of [in, out / groups, height, width], plus a bias.
Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvTransposeOptions& options = {});

/// Options of `avg_pool2d` and `max_pool2d`.
struct PoolOptions {
  Dims stride{};     ///< How far the window moves; by default its own size.
  Dims padding = 0;  ///< On each side: zeros, which count in a mean, or −inf for a maximum.
};

/// The mean of each window.
Tensor avg_pool2d(const Tensor& x, const Dims& kernel_size, const PoolOptions& options = {});

/// The largest value of each window. At a tie the first takes the gradient.
Tensor max_pool2d(const Tensor& x, const Dims& kernel_size, const PoolOptions& options = {});

/// Repeats each pixel a whole number of times.
Tensor upsample_nearest2d(const Tensor& x, const Dims& scale_factor);

}  // namespace shardgrad
