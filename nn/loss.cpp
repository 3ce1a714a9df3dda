#include "shardgrad/nn/loss.h"

#include <cfloat>
#include <cmath>
#include <numbers>
#include "shardgrad/autograd/engine/record.h"
#include "shardgrad/autograd/engine/tensor_impl.h"
#include "shardgrad/autograd/ops/activation.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/compare.h"
#include "shardgrad/autograd/ops/index.h"
#include "shardgrad/autograd/ops/parts/cross_entropy.h"
#include "shardgrad/autograd/ops/parts/pointwise.h"
#include "shardgrad/autograd/ops/reduce.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

namespace {

void check_pair(const char* op, const Tensor& input, const Tensor& target) {
  if (floating_array_of(op, input).shape != floating_array_of(op, target).shape) {
    fail("{}: the input has shape {} and the target {}; reshape or expand one of them", op,
         input.shape(), target.shape());
  }
}

Tensor reduce(const Tensor& losses, Reduction reduction) {
  if (reduction == Reduction::None) return losses;
  return reduction == Reduction::Sum ? losses.sum() : losses.mean();
}

/// From minus the logarithms of the two classes' probabilities.
Tensor binary_loss(const char* op, const Tensor& if_one, const Tensor& if_zero,
                   const Tensor& target, const BinaryCrossEntropyOptions& options) {
  const auto scaled = [&](const Tensor& terms, const char* name, const Tensor& factor) {
    if (factor.defined() && !broadcasts_to(factor.shape(), terms.shape())) {
      fail("{}: a {} of {} does not broadcast to an input of {}", op, name, factor.shape(),
           terms.shape());
    }
    return factor.defined() ? terms * factor : terms;
  };
  const Tensor losses =
      scaled(target, "pos_weight", options.pos_weight) * if_one + (1 - target) * if_zero;
  return reduce(scaled(losses, "weight", options.weight), options.reduction);
}

/// Minus the logarithm of p, which is given, up to 100. Its slope stays finite, and never vanishes.
Tensor surprise(const char* op, const Tensor& logarithm, const Tensor& p) {
  return record(
      op, array_of(op, -clamp(logarithm, -100)), {p}, {p},
      [](NodeContext& c) { c.give(0, -c.cotangent() / clamp(c.saved(0), 1e-12)); }, kElementwise);
}

}  // namespace

Tensor mse_loss(const Tensor& input, const Tensor& target, LossOptions options) {
  check_pair("mse_loss", input, target);
  return reduce(square(input - target), options.reduction);
}

Tensor l1_loss(const Tensor& input, const Tensor& target, LossOptions options) {
  check_pair("l1_loss", input, target);
  return reduce(abs(input - target), options.reduction);
}

Tensor huber_loss(const Tensor& input, const Tensor& target, HuberOptions options) {
  check_pair("huber_loss", input, target);
  if (!(options.delta > 0)) fail("huber_loss: delta is {}, and must be positive", options.delta);
  const Tensor error = input - target;
  const Tensor slope = clamp(error, -options.delta, options.delta);
  return reduce(slope * (error - slope / 2), options.reduction);
}

Tensor smooth_l1_loss(const Tensor& input, const Tensor& target, SmoothL1Options options) {
  constexpr const char* op = "smooth_l1_loss";
  check_pair(op, input, target);
  if (!(options.beta >= 0)) fail("{}: beta is {}, and cannot be negative", op, options.beta);
  const Tensor error = widened(op, input) - widened(op, target);
  if (options.beta < (error.dtype() == DType::Float64 ? DBL_MIN : FLT_MIN)) {
    return l1_loss(input, target, {options.reduction});
  }
  const Tensor inner = clamp(error, -options.beta, options.beta);
  return to(reduce(inner / options.beta * (error - inner / 2), options.reduction),
            promote(input.dtype(), target.dtype()));
}

Tensor gaussian_nll_loss(const Tensor& input, const Tensor& target, const Tensor& var,
                         GaussianNllOptions options) {
  constexpr const char* op = "gaussian_nll_loss";
  check_pair(op, input, target);
  const bool of_rows = floating_array_of(op, var).rank() + 1 == input.shape().size();
  const Tensor given = widened(op, of_rows ? unsqueeze(var, -1) : var);
  if (!broadcasts_to(given.shape(), input.shape())) {
    fail("{}: a variance of {} does not fit an input of {}", op, var.shape(), input.shape());
  }
  if (any(given < 0).item<bool>()) {
    fail("{}: a variance is {}, and cannot be negative", op, amin(given).item<double>());
  }
  // A variance below eps still gets a gradient, so that it can grow again.
  const Tensor v = record(
      op, array_of(op, clamp(given.detach(), options.eps)), {given}, {},
      [](NodeContext& c) { c.give(0, c.cotangent()); }, kElementwise);
  const Tensor error = widened(op, input) - widened(op, target);
  const Tensor twice =
      log(v) + error * (error / v) + (options.full ? std::log(2 * std::numbers::pi) : 0);
  return to(reduce(twice / 2, options.reduction),
            promote(promote(input.dtype(), target.dtype()), var.dtype()));
}

// −log sigmoid(x) = softplus(−x). Written with clamp and abs instead, the slope at 0 is wrong.
Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                        const BinaryCrossEntropyOptions& options) {
  constexpr const char* op = "binary_cross_entropy_with_logits";
  check_pair(op, logits, target);
  return binary_loss(op, softplus(-logits), softplus(logits), target, options);
}

Tensor binary_cross_entropy(const Tensor& input, const Tensor& target,
                            const BinaryCrossEntropyOptions& options) {
  constexpr const char* op = "binary_cross_entropy";
  check_pair(op, input, target);
  const Tensor p = widened(op, input), t = widened(op, target);
  if (any(logical_or(minimum(p.detach(), t.detach()) < 0, maximum(p.detach(), t.detach()) > 1))
          .item<bool>()) {
    fail("{}: a probability is outside [0, 1]; for logits, use {}_with_logits", op, op);
  }
  const Tensor loss = binary_loss(op, surprise(op, log(p.detach()), p),
                                  surprise(op, log1p(-p.detach()), 1 - p), t, options);
  return to(loss, promote(input.dtype(), target.dtype()));
}

Tensor nll_loss(const Tensor& log_probabilities, const Tensor& labels, const NllOptions& options) {
  constexpr const char* op = "nll_loss";
  const Dims& shape = floating_array_of(op, log_probabilities).shape;
  const std::int64_t dim = shape.size() > 1 ? 1 : 0;
  if (array_of(op, labels).dtype() != DType::Int64 || shape.empty() ||
      labels.shape() != reduced_shape(shape, {1U << dim}, false)) {
    fail("{}: an input of {} needs int64 labels of that shape without the classes, not {} of {}",
         op, shape, labels.dtype(), labels.shape());
  }
  const CrossEntropyOptions shared{options.weight, options.ignore_index};
  check_options(op, shared, shape[dim]);
  const Tensor counted = labels != options.ignore_index;
  const Tensor known = where(counted, labels, 0);
  Tensor losses = -widened(op, gather(log_probabilities, dim, known.unsqueeze(dim)).squeeze(dim));
  if (options.weight.defined()) {
    losses =
        losses *
        index_select(options.weight, 0, known.flatten()).reshape(known.shape()).to(losses.dtype());
  }
  losses = where(counted, losses, 0);
  if (options.reduction != Reduction::None) losses = losses.sum();
  if (options.reduction == Reduction::Mean) {
    losses = mean_by_labels(losses, labels.flatten(), shared);
  }
  return losses.to(log_probabilities.dtype());
}

Tensor kl_div(const Tensor& input, const Tensor& target, KlDivOptions options) {
  constexpr const char* op = "kl_div";
  check_pair(op, input, target);
  if (options.batch_mean && options.reduction != Reduction::Mean) {
    fail("{}: batch_mean is a kind of mean, and takes no other reduction", op);
  }
  const Tensor given = widened(op, target);
  const Tensor shares = options.log_target ? exp(given) : given;
  const Tensor none = shares == 0;
  const Tensor logs = options.log_target ? given : log(where(none, 1, given));
  const Tensor gaps = logs - widened(op, input);
  const Tensor terms = shares * where(logical_and(none, logical_not(isfinite(gaps))), 0, gaps);
  const Tensor loss = options.batch_mean ? terms.sum() / axis_of(input.shape(), 0).length
                                         : reduce(terms, options.reduction);
  return loss.to(promote(input.dtype(), target.dtype()));
}

}  // namespace shardgrad
