#pragma once

#include "shardgrad/autograd/tensor.h"

namespace shardgrad {

/// What a loss makes of its elements.
enum class Reduction : std::uint8_t { Mean, Sum, None };

/// Options of `cross_entropy`.
struct CrossEntropyOptions {
  Tensor weight{};                        ///< [classes]: how much each counts; by default 1.
  std::int64_t ignore_index = -100;       ///< Rows of this label count for nothing.
  Reduction reduction = Reduction::Mean;  ///< The mean is by the labels' weights, and 0 for none.
  double label_smoothing = 0;             ///< The share of a target that all classes get equally.
  Tensor linear_bias{};  ///< For `linear_cross_entropy`: [classes], added to the logits.
};

/// The cross entropy of logits of [classes] or [batch, classes, ...]. The target holds int64
/// labels, in that shape without the classes, or probabilities, in that shape itself.
/// Against labels, the loss of bfloat16 logits is float32.
Tensor cross_entropy(const Tensor& logits, const Tensor& target,
                     const CrossEntropyOptions& options = {});

/// The cross entropy of the logits `linear(hidden, weight)`, for `hidden` of [..., width] and a
/// weight of [classes, width]. The target holds int64 labels of [...], or probabilities of [...,
/// classes].
///
/// The logits are computed for a block of rows at a time, at every order of derivative, so memory
/// does not grow with rows × classes. A block has up to 2²⁴ of them, or on a GPU 256 MiB.
Tensor linear_cross_entropy(const Tensor& hidden, const Tensor& weight, const Tensor& target,
                            const CrossEntropyOptions& options = {});

}  // namespace shardgrad
