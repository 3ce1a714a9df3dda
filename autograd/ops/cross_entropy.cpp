#include "shardgrad/autograd/ops/cross_entropy.h"

#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/compare.h"
#include "shardgrad/autograd/ops/create.h"
#include "shardgrad/autograd/ops/reduce.h"
#include "shardgrad/autograd/ops/softmax.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/autograd/record.h"
#include "shardgrad/kernels/launch.h"
#include "shardgrad/runtime/fail.h"

namespace shardgrad {

using namespace detail;

namespace {

constexpr const char* kOp = "cross_entropy";

Tensor backward(const Step& s, std::int64_t ignore_index) {
  const Tensor logits = s.saved(0);
  const Tensor labels = s.saved(1);
  if (Step::recording()) {
    const Tensor column = unsqueeze(labels, 1);
    const Tensor one_hot = column == arange(logits.size(1), {.device = logits.device()});
    const Tensor slopes = unsqueeze(s.cotangent(), 1) * (softmax(logits, 1) - one_hot);
    return where(column == ignore_index, 0, slopes);
  }
  Array dlogits = Array::empty(kOp, logits.shape(), logits.dtype(), logits.device());
  launch(
      kOp,
      {reading(array_of(kOp, logits)), reading(array_of(kOp, labels)),
       reading(array_of(kOp, s.saved(2))), reading(array_of(kOp, s.cotangent())), writing(dlogits)},
      [&](const Launch& call) {
        const Rows rows{logits.size(0), logits.size(1)};
        call.backend.cross_entropy_backward(
            call.stream, {rows, ignore_index, call[0], call[1], call[2]}, call[3], call[4]);
      });
  return wrap(std::move(dlogits));
}

/// The loss of each row of [rows, classes].
Tensor row_losses(const Tensor& logits, const Tensor& labels, std::int64_t ignore_index) {
  const Rows rows{logits.size(0), logits.size(1)};
  Array losses = Array::empty(kOp, rows.count, widened(logits.dtype()), logits.device());
  const Tensor log_sums = wrap(Array::empty(kOp, {rows.count, 2}, losses.dtype(), losses.device()));
  launch(kOp,
         {reading(array_of(kOp, logits)), reading(array_of(kOp, labels)),
          writing(array_of(kOp, log_sums)), writing(losses)},
         [&](const Launch& call) {
           call.backend.cross_entropy(call.stream, {rows, ignore_index, call[0], call[1], call[2]},
                                      call[3]);
         });
  return record(kOp, std::move(losses), {logits}, {logits, labels, log_sums},
                [ignore_index](Step& s) { s.give(0, backward(s, ignore_index)); });
}

}  // namespace

Tensor cross_entropy(const Tensor& logits, const Tensor& target,
                     const CrossEntropyOptions& options) {
  const Dims& shape = floating_array_of(kOp, logits).shape;
  if (shape.empty()) fail("cross_entropy: the logits are a scalar, and have no classes");
  const std::int64_t classes = shape.size() == 1 ? 0 : 1;
  Dims row_shape = shape;
  row_shape.erase(classes);
  const bool labelled = array_of(kOp, target).dtype() == DType::Int64;
  if (target.dtype() == DType::Bool || target.shape() != (labelled ? row_shape : shape)) {
    fail(
        "cross_entropy: logits of {} need int64 labels of {} or probabilities of their own shape, "
        "not {} of {}",
        shape, row_shape, target.dtype(), target.shape());
  }

  Tensor losses;
  if (labelled) {
    Tensor rows = logits;
    for (std::int64_t dim = classes; dim + 1 < logits.dim(); ++dim)
      rows = transpose(rows, dim, dim + 1);
    rows = reshape(rows, {count(row_shape), shape[classes]});
    losses = reshape(row_losses(rows, flatten(target), options.ignore_index), row_shape);
  } else {
    // 0 log 0 = 0, so a class that is masked with −inf costs nothing unless the target has it.
    const Tensor logs = log_softmax(logits, classes);
    losses = -sum(target * where(logical_or(target, isfinite(logs)), logs, 0), classes);
  }
  if (options.reduction == Reduction::None) return losses;
  if (options.reduction == Reduction::Sum) return sum(losses);
  return labelled ? sum(losses) / clamp(sum(target != options.ignore_index), 1) : mean(losses);
}

}  // namespace shardgrad
