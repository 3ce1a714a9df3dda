#pragma once

#include "shardgrad/autograd/ops/cross_entropy.h"

/// \file
/// Losses. Unless it holds labels, the target has the input's shape: a loss that broadcast [n, 1]
/// against [n] would quietly compare every pair.

namespace shardgrad {

/// Options of `mse_loss` and `l1_loss`.
struct LossOptions {
  Reduction reduction = Reduction::Mean;  ///< What becomes of the elements.
};

/// (input − target)².
Tensor mse_loss(const Tensor& input, const Tensor& target, LossOptions options = {});

/// |input − target|.
Tensor l1_loss(const Tensor& input, const Tensor& target, LossOptions options = {});

/// Options of `huber_loss`.
struct HuberOptions {
  Reduction reduction = Reduction::Mean;  ///< What becomes of the elements.
  double delta = 1;                       ///< The error at which the loss turns linear.
};

/// Half the squared error up to `delta`, and a line of that slope beyond it.
Tensor huber_loss(const Tensor& input, const Tensor& target, HuberOptions options = {});

/// Options of `smooth_l1_loss`.
struct SmoothL1Options {
  Reduction reduction = Reduction::Mean;  ///< What becomes of the elements.
  double beta = 1;                        ///< The error at which the loss turns linear.
};

/// `huber_loss` over its delta, so that the line has a slope of 1. For a beta of 0 it is `l1_loss`.
Tensor smooth_l1_loss(const Tensor& input, const Tensor& target, SmoothL1Options options = {});

/// Options of `gaussian_nll_loss`.
struct GaussianNllOptions {
  bool full = false;                      ///< Whether to add the constant, log(2π) / 2.
  double eps = 1e-6;                      ///< The least that a variance counts as.
  Reduction reduction = Reduction::Mean;  ///< What becomes of the elements.
};

/// (log var + (input − target)² / var) / 2. The variance has the input's shape, or that without its
/// last dimension, or broadcasts to it. It throws for a negative one.
Tensor gaussian_nll_loss(const Tensor& input, const Tensor& target, const Tensor& var,
                         GaussianNllOptions options = {});

/// Options of the two binary cross entropies.
struct BinaryCrossEntropyOptions {
  Reduction reduction = Reduction::Mean;  ///< What becomes of the elements.
  Tensor pos_weight{};                    ///< Scales the positive term; broadcasts to the input.
  Tensor weight{};                        ///< Scales both terms; broadcasts to the input.
};

/// The cross entropy of sigmoid(logits) against probabilities. It is smooth and never overflows.
Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                        const BinaryCrossEntropyOptions& options = {});

/// The same for probabilities, and it throws for any outside [0, 1]. No logarithm counts as less
/// than −100. Prefer the form with logits, which is exact where this one rounds to 0 or 1.
Tensor binary_cross_entropy(const Tensor& input, const Tensor& target,
                            const BinaryCrossEntropyOptions& options = {});

/// Options of `nll_loss`.
struct NllOptions {
  Tensor weight{};                        ///< [classes]: how much each counts; by default 1.
  std::int64_t ignore_index = -100;       ///< Rows of this label count for nothing.
  Reduction reduction = Reduction::Mean;  ///< The mean is by the labels' weights, and 0 for none.
};

/// Options of `kl_div`.
struct KlDivOptions {
  Reduction reduction = Reduction::Mean;  ///< What becomes of the elements.
  bool log_target = false;                ///< Whether the target holds logarithms too.
  bool batch_mean =
      false;  ///< Makes the mean one over the first dimension alone: the true divergence.
};

/// Minus the log-probability of each label, for an input of [classes] or [batch, classes, ...] and
/// int64 labels in that shape without the classes.
Tensor nll_loss(const Tensor& log_probabilities, const Tensor& labels,
                const NllOptions& options = {});

/// target (log target − input), for an input of log-probabilities. Where the target is 0 it is 0.
Tensor kl_div(const Tensor& input, const Tensor& target, KlDivOptions options = {});

}  // namespace shardgrad
