#pragma once

#include "shardgrad/autograd/ops/batch_norm.h"
#include "shardgrad/nn/module.h"

namespace shardgrad::nn {

/// Options of `BatchNorm1d`, `BatchNorm2d` and `BatchNorm3d`.
struct BatchNormNdOptions {
  double eps = 1e-5;  ///< Added to the variance.
  /// The share of the way that the running statistics move; with none, they are the mean of all.
  std::optional<double> momentum = 0.1;
  bool affine = true;  ///< Whether there are a weight and a bias.
  /// Whether there are running statistics. If not, evaluation uses those of its batch too.
  bool track_running_stats = true;
  /// Whose samples make a batch in training. With all ranks, each call then is a meeting.
  Ranks across{};
};

/// What `BatchNorm1d`, `BatchNorm2d` and `BatchNorm3d` have.
class BatchNormNd : public Module {
 public:
  void visit(Visitor& visitor) override;
  /// `batch_norm` of x, which is [batch, num_features, sides...].
  Tensor operator()(const Tensor& x) const;

  Tensor weight;               ///< [num_features], or undefined. It starts at 1.
  Tensor bias;                 ///< [num_features], or undefined. It starts at 0.
  Tensor running_mean;         ///< A buffer of [num_features], or undefined. It starts at 0.
  Tensor running_var;          ///< A buffer of [num_features], or undefined. It starts at 1.
  Tensor num_batches_tracked;  ///< An int64 buffer, or undefined.

 private:
  friend class BatchNorm1d;
  friend class BatchNorm2d;
  friend class BatchNorm3d;
  BatchNormNd(std::int64_t sides, std::int64_t num_features, const BatchNormNdOptions& options);

  std::int64_t sides_;
  BatchNormNdOptions options_;
  std::int64_t layer_ = 0;  // among those across its ranks
};

/// `batch_norm` of [batch, channels] or [batch, channels, length].
class BatchNorm1d : public BatchNormNd {
 public:
  /// For so many channels.
  explicit BatchNorm1d(std::int64_t num_features, const BatchNormNdOptions& options = {})
      : BatchNormNd(1, num_features, options) {}
};

/// `batch_norm` of [batch, channels, height, width].
class BatchNorm2d : public BatchNormNd {
 public:
  /// For so many channels.
  explicit BatchNorm2d(std::int64_t num_features, const BatchNormNdOptions& options = {})
      : BatchNormNd(2, num_features, options) {}
};

/// `batch_norm` of [batch, channels, depth, height, width].
class BatchNorm3d : public BatchNormNd {
 public:
  /// For so many channels.
  explicit BatchNorm3d(std::int64_t num_features, const BatchNormNdOptions& options = {})
      : BatchNormNd(3, num_features, options) {}
};

}  // namespace shardgrad::nn
