#pragma once

#include "shardgrad/nn/module.h"

/// \file
/// The layers of an MLP or a transformer, with PyTorch's names and initial values.

namespace shardgrad::nn {

/// Options of `Linear`.
struct LinearOptions {
  bool bias = true;  ///< Whether there is a bias.
};

/// x weightᵀ + bias.
struct Linear : Module {
  /// Both start uniform within ±1 / √in_features.
  Linear(std::int64_t in_features, std::int64_t out_features, LinearOptions options = {});

  void visit(Visitor& visitor) override;
  /// From [..., in_features] to [..., out_features].
  Tensor operator()(const Tensor& x) const;

  Tensor weight;  ///< [out_features, in_features].
  Tensor bias;    ///< [out_features], or undefined.
};

/// A table of vectors.
struct Embedding : Module {
  /// They start standard normal.
  Embedding(std::int64_t num_embeddings, std::int64_t embedding_dim);

  void visit(Visitor& visitor) override;
  /// From int64 indices of any shape to [..., embedding_dim].
  Tensor operator()(const Tensor& indices) const;

  Tensor weight;  ///< [num_embeddings, embedding_dim].
};

/// Options of `LayerNorm`.
struct LayerNormOptions {
  double eps = 1e-5;               ///< Added to the variance.
  bool elementwise_affine = true;  ///< Whether there is a weight, and may be a bias.
  bool bias = true;                ///< Whether there is a bias.
};

/// `layer_norm` over the last dimensions.
class LayerNorm : public Module {
 public:
  /// The weight starts at 1 and the bias at 0.
  explicit LayerNorm(const Dims& normalized_shape, LayerNormOptions options = {});

  void visit(Visitor& visitor) override;
  /// Normalises x, whose shape ends in `normalized_shape`.
  Tensor operator()(const Tensor& x) const;

  Tensor weight;  ///< Of `normalized_shape`, or undefined.
  Tensor bias;    ///< Of `normalized_shape`, or undefined.

 private:
  Dims normalized_shape_;
  double eps_;
};

/// Options of `RMSNorm`.
struct RMSNormOptions {
  std::optional<double> eps{};     ///< Added to the mean square; by default as in `rms_norm`.
  bool elementwise_affine = true;  ///< Whether there is a weight.
};

/// `rms_norm` over the last dimensions.
class RMSNorm : public Module {
 public:
  /// The weight starts at 1.
  explicit RMSNorm(const Dims& normalized_shape, RMSNormOptions options = {});

  void visit(Visitor& visitor) override;
  /// Normalises x, whose shape ends in `normalized_shape`.
  Tensor operator()(const Tensor& x) const;

  Tensor weight;  ///< Of `normalized_shape`, or undefined.

 private:
  Dims normalized_shape_;
  std::optional<double> eps_;
};

/// Options of `GroupNorm`.
struct GroupNormOptions {
  double eps = 1e-5;   ///< Added to the variance.
  bool affine = true;  ///< Whether there are a weight and a bias.
};

/// `group_norm`, which keeps samples apart and so suits a gradient penalty.
class GroupNorm : public Module {
 public:
  /// The weight starts at 1 and the bias at 0.
  GroupNorm(std::int64_t num_groups, std::int64_t num_channels, GroupNormOptions options = {});

  void visit(Visitor& visitor) override;
  /// Normalises x of [batch, num_channels, ...].
  Tensor operator()(const Tensor& x) const;

  Tensor weight;  ///< [num_channels], or undefined.
  Tensor bias;    ///< [num_channels], or undefined.

 private:
  std::int64_t groups_;
  double eps_;
};

/// `dropout`, in training mode only.
class Dropout : public Module {
 public:
  /// Drops each element with probability `p`.
  explicit Dropout(double p = 0.5);

  void visit(Visitor& /*visitor*/) override {}
  /// x itself in evaluation mode.
  Tensor operator()(const Tensor& x) const;

 private:
  double p_;
};

}  // namespace shardgrad::nn
