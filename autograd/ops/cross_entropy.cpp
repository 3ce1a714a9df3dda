#include "shardgrad/autograd/ops/cross_entropy.h"

#include "shardgrad/autograd/engine/tensor_impl.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/compare.h"
#include "shardgrad/autograd/ops/create.h"
#include "shardgrad/autograd/ops/index.h"
#include "shardgrad/autograd/ops/parts/cross_entropy.h"
#include "shardgrad/autograd/ops/reduce.h"
#include "shardgrad/autograd/ops/softmax.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

namespace {

constexpr const char* kCrossEntropy = "cross_entropy";

/// −Σ shares log softmax(logits), for classes that come last.
Tensor soft_losses(const Tensor& logits, const Tensor& shares) {
  // 0 log 0 = 0, so a class that is masked with −inf costs nothing unless it has a share.
  const Tensor logs = log_softmax(logits, -1);
  return -sum(shares * where(logical_or(shares, isfinite(logs)), logs, 0), -1);
}

Tensor classes_last(Tensor x) {
  for (std::int64_t dim = 1; dim + 1 < x.dim(); ++dim) x = transpose(x, dim, dim + 1);
  return x;
}

Tensor against_probabilities(const Tensor& logits, Tensor shares,
                             const CrossEntropyOptions& options) {
  if (const double smoothing = options.label_smoothing; smoothing > 0) {
    shares = (1 - smoothing) * shares + smoothing / static_cast<double>(logits.size(-1));
  }
  if (options.weight.defined()) shares = shares * to(options.weight, shares.dtype());
  Tensor losses = soft_losses(logits, shares);
  if (options.reduction == Reduction::None) return losses;
  return options.reduction == Reduction::Sum ? sum(losses) : mean(losses);
}

/// The weight of each label's class, and 0 for an ignored one.
Tensor label_weights(const Tensor& labels, const Tensor& class_weights, std::int64_t ignore_index) {
  const Tensor counted = labels != ignore_index;
  return where(counted, index_select(class_weights, 0, where(counted, labels, 0)), 0);
}

Tensor against_labels(const Tensor& logits, const Tensor& labels,
                      const CrossEntropyOptions& options) {
  const std::int64_t classes = logits.size(-1);
  const Tensor rows = reshape(logits, {labels.numel(), classes});
  const Tensor flat = flatten(labels);
  Tensor losses = row_losses(rows, flat, options.ignore_index);

  Tensor class_weights;
  if (options.weight.defined()) {
    class_weights = to(options.weight, losses.dtype());
    losses = losses * label_weights(flat, class_weights, options.ignore_index);
  }
  if (const double smoothing = options.label_smoothing; smoothing > 0) {
    const Tensor wide = to(rows, losses.dtype());
    if (!class_weights.defined()) class_weights = ones(1, {wide.dtype(), wide.device()});
    const Tensor spread = soft_losses(wide, class_weights / classes);
    losses = (1 - smoothing) * losses + smoothing * where(flat != options.ignore_index, spread, 0);
  }

  if (options.reduction == Reduction::None) return reshape(losses, labels.shape());
  const Tensor total = sum(losses);
  return options.reduction == Reduction::Sum ? total : mean_by_labels(total, flat, options);
}

}  // namespace

void detail::check_options(const char* op, const CrossEntropyOptions& options,
                           std::int64_t classes) {
  if (options.weight.defined() && floating_array_of(op, options.weight).shape != Dims{classes}) {
    fail("{}: a weight of {} does not fit {} classes", op, options.weight.shape(), classes);
  }
  if (!(options.label_smoothing >= 0 && options.label_smoothing <= 1)) {
    fail("{}: a label smoothing of {} is not between 0 and 1", op, options.label_smoothing);
  }
}

Tensor detail::mean_by_labels(const Tensor& total, const Tensor& labels,
                              const CrossEntropyOptions& options) {
  const Tensor counted = labels != options.ignore_index;
  if (!options.weight.defined()) return total / clamp(sum(counted), 1);
  const Tensor weights =
      label_weights(labels, to(options.weight, total.dtype()), options.ignore_index);
  return total / where(any(counted), sum(weights), 1);
}

Tensor cross_entropy(const Tensor& logits, const Tensor& target,
                     const CrossEntropyOptions& options) {
  const Dims& shape = floating_array_of(kCrossEntropy, logits).shape;
  if (shape.empty()) fail("cross_entropy: the logits are a scalar, and have no classes");
  const std::int64_t classes = shape.size() == 1 ? 0 : 1;
  Dims row_shape = shape;
  row_shape.erase(classes);
  const bool labelled = array_of(kCrossEntropy, target).dtype() == DType::Int64;
  if (target.dtype() == DType::Bool || target.shape() != (labelled ? row_shape : shape)) {
    fail(
        "cross_entropy: logits of {} need int64 labels of {} or probabilities of their own shape, "
        "not {} of {}",
        shape, row_shape, target.dtype(), target.shape());
  }
  check_options(kCrossEntropy, options, shape[classes]);
  if (options.linear_bias.defined()) fail("cross_entropy: only linear_cross_entropy takes a bias");
  return labelled ? against_labels(classes_last(logits), target, options)
                  : against_probabilities(classes_last(logits), classes_last(target), options);
}

}  // namespace shardgrad
