#pragma once

#include "shardgrad/autograd/tensor.h"

/// \file
/// Normalisations. None mixes samples, so ranks need not meet.

namespace shardgrad {

/// Gives the last dimensions of x, which have `normalized_shape`, mean 0 and variance 1, and then
/// applies an optional weight and bias of that shape.
Tensor layer_norm(const Tensor& x, const Dims& normalized_shape, const Tensor& weight = {},
                  const Tensor& bias = {}, double eps = 1e-5);

/// Gives the last dimensions of x, which have `normalized_shape`, a mean square of 1, and then
/// applies an optional weight of that shape. By default `eps` is the precision of float64 for that
/// type, and else of float32.
Tensor rms_norm(const Tensor& x, const Dims& normalized_shape, const Tensor& weight = {},
                std::optional<double> eps = {});

/// Gives each sample's groups of channels, in x of [batch, channels, ...], mean 0 and variance 1,
/// and then applies an optional weight and bias of [channels].
Tensor group_norm(const Tensor& x, std::int64_t num_groups, const Tensor& weight = {},
                  const Tensor& bias = {}, double eps = 1e-5);

/// Gives each sample's channels, in x of [batch, channels, ...], mean 0 and variance 1, and then
/// applies an optional weight and bias of [channels]. It keeps no running statistics.
Tensor instance_norm(const Tensor& x, const Tensor& weight = {}, const Tensor& bias = {},
                     double eps = 1e-5);

}  // namespace shardgrad
