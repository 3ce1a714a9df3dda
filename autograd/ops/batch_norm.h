#pragma once

#include "shardgrad/autograd/ranks.h"

/// \file
/// The normalisation that mixes the samples of a batch.

namespace shardgrad {

/// Options of `batch_norm`.
struct BatchNormOptions {
  bool training = false;  ///< Whether to use the statistics of the batch.
  double momentum = 0.1;  ///< The share of the way that the running statistics move.
  double eps = 1e-5;      ///< Added to the variance.
  /// Whose samples make the batch. With a World, training and its derivatives are meetings.
  Ranks across{};
};

/// Gives each channel of x, which is [batch, channels, ...], mean 0 and variance 1, and then
/// applies an optional weight and bias of [channels].
///
/// In training it uses the statistics of the batch, and moves the running ones towards them if they
/// are defined. Otherwise it uses the running ones. The graph keeps one tensor of the size of x.
Tensor batch_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                  const Tensor& weight = {}, const Tensor& bias = {},
                  const BatchNormOptions& options = {});

}  // namespace shardgrad
