#pragma once

#include "shardgrad/autograd/ops/cross_entropy.h"

/// \file
/// Elementwise losses. The target has the input's shape: a loss that broadcast [n, 1] against [n]
/// would quietly compare every pair.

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

}  // namespace shardgrad
