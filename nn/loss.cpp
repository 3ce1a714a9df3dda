#include "shardgrad/nn/loss.h"

#include "shardgrad/autograd/engine/tensor_impl.h"
#include "shardgrad/autograd/ops/activation.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/compare.h"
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

}  // namespace shardgrad
