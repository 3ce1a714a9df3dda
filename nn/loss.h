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

/// Options of `binary_cross_entropy_with_logits`.
struct BinaryCrossEntropyOptions {
  Reduction reduction = Reduction::Mean;  ///< What becomes of the elements.
  Tensor pos_weight{};                    ///< Scales the positive term; broadcasts to the logits.
};

/// The cross entropy of sigmoid(logits) against probabilities. It is smooth and never overflows.
Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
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
