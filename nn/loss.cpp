#include "shardgrad/nn/loss.h"

#include "shardgrad/autograd/engine/tensor_impl.h"
#include "shardgrad/autograd/ops/activation.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/compare.h"
#include "shardgrad/autograd/ops/index.h"
#include "shardgrad/autograd/ops/parts/cross_entropy.h"
#include "shardgrad/autograd/ops/parts/pointwise.h"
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

// −log sigmoid(x) = softplus(−x). Written with clamp and abs instead, the slope at 0 is wrong.
Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                        const BinaryCrossEntropyOptions& options) {
  constexpr const char* op = "binary_cross_entropy_with_logits";
  check_pair(op, logits, target);
  Tensor positive = target;
  if (options.pos_weight.defined()) {
    if (!broadcasts_to(options.pos_weight.shape(), logits.shape())) {
      fail("{}: a pos_weight of {} does not broadcast to logits of {}", op,
           options.pos_weight.shape(), logits.shape());
    }
    positive = target * options.pos_weight;
  }
  return reduce(positive * softplus(-logits) + (1 - target) * softplus(logits), options.reduction);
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
  const Tensor terms = shares * where(none, 0, logs - widened(op, input));
  const Tensor loss = options.batch_mean ? terms.sum() / axis_of(input.shape(), 0).length
                                         : reduce(terms, options.reduction);
  return loss.to(promote(input.dtype(), target.dtype()));
}

}  // namespace shardgrad
