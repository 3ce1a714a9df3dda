// The cross entropy of rows against labels, whose value and first two derivatives are kernels.

#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/compare.h"
#include "shardgrad/autograd/ops/create.h"
#include "shardgrad/autograd/ops/parts/cross_entropy.h"
#include "shardgrad/autograd/ops/parts/formula.h"
#include "shardgrad/autograd/ops/parts/padded_rows.h"
#include "shardgrad/autograd/ops/softmax.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/kernels/calls/rows.h"

namespace shardgrad::detail {
namespace {

constexpr const char* kRowLosses = "cross_entropy";

/// Logits as the kernels take them. Every other matrix of a call is laid out as they are.
struct Logits {
  Array padded;
  Rows rows;

  explicit Logits(const Tensor& logits)
      : padded(with_padding(array_of(kRowLosses, logits))), rows(rows_in(logits.shape())) {}

  Dims strides() const { return {padded.shape[1], 1}; }
  /// For a launch whose first operands are the logits, the labels and the logarithms of the sums.
  CrossEntropyCall call(const Launch& k, std::int64_t ignore_index) const {
    return {rows, ignore_index, k[0], k[1], k[2], padded.shape[1] - rows.width};
  }

  /// A matrix with the logits' padding: itself if it has that, and else a copy.
  Array alike(const Array& matrix) const {
    if (!matrix.defined() || padded.shape[1] == rows.width) return matrix;
    if (Array whole = with_padding(matrix); whole.shape == padded.shape) return whole;
    Array copy = Array::empty(kRowLosses, padded.shape, matrix.dtype(), matrix.device());
    assign(copy.sliced(1, 0, rows.width), matrix);
    return copy;
  }
};

/// The derivative of the node that `losses_double_backward` records.
void losses_beyond(std::int64_t ignore_index, NodeContext& c) {
  const auto slopes = [ignore_index](const std::vector<Tensor>& in) {
    const Tensor labels = unsqueeze(in[2], 1);
    const Tensor one_hot = labels == arange(in[0].size(1), {.device = labels.device()});
    return where(labels == ignore_index, 0, unsqueeze(in[1], 1) * (softmax(in[0], 1) - one_hot));
  };
  const Tiling::Axes by_row{0};
  formula_tiling(kRowLosses, c.saved(0), 1, {{}, by_row, by_row}, slopes).differentiate_beyond(c);
}

/// The operands are the logits, the losses' cotangent, the labels and the gradient's cotangent.
void losses_double_backward(std::int64_t ignore_index, NodeContext& c) {
  const std::vector<Tensor> in = operands_and_cotangents(c);
  const Logits logits(in[0]);
  std::vector<GradientSum> sums(3);
  sums[0] = c.open_sum(0, logits.strides());
  sums[1] = c.open_sum(1);
  run_rows(kRowLosses, logits.rows,
           {reading(logits.padded), reading(array_of(kRowLosses, in[2])),
            reading(array_of(kRowLosses, c.saved(3))), reading(array_of(kRowLosses, in[1])),
            reading(logits.alike(array_of(kRowLosses, in[3]))),
            reading(logits.alike(optional_array_of(sums[0].before))),
            writing(logits.alike(sums[0].after)), reading(optional_array_of(sums[1].before)),
            writing(sums[1].after)},
           [&](const Launch& k) {
             return CrossEntropyDoubleBackward{logits.call(k, ignore_index), k[3], k[4], k.total(5),
                                               k.total(7)};
           });
  close_sums(c, std::move(sums), in, [=](NodeContext& next) { losses_beyond(ignore_index, next); });
}

void losses_backward(std::int64_t ignore_index, NodeContext& c) {
  const Tensor spent = c.take_spent(0);
  const std::vector<Tensor> in{spent.defined() ? spent : c.saved(0), c.cotangent(), c.saved(1)};
  const Array log_sums = array_of(kRowLosses, c.saved(2));
  const Logits logits(in[0]);
  const bool overwrites = spent.defined() && logits.padded.whole();
  std::vector<GradientSum> sums(1);
  sums[0] = c.open_sum(0, logits.strides(), overwrites ? logits.padded.storage : nullptr);
  run_rows(kRowLosses, logits.rows,
           {reading(logits.padded), reading(array_of(kRowLosses, in[2])), reading(log_sums),
            reading(array_of(kRowLosses, in[1])),
            reading(logits.alike(optional_array_of(sums[0].before))),
            writing(logits.alike(sums[0].after))},
           [&](const Launch& k) {
             return CrossEntropyBackward{logits.call(k, ignore_index), k[3], k.total(4)};
           });
  close_sums(c, std::move(sums), in,
             [=](NodeContext& next) { losses_double_backward(ignore_index, next); }, {log_sums},
             {Footprint::leading(1)});
}

}  // namespace

Tensor row_losses(const Tensor& logits, const Tensor& labels, std::int64_t ignore_index) {
  const Logits in(logits);
  Array losses = Array::empty(kRowLosses, in.rows.count, widened(logits.dtype()), logits.device());
  const Array log_sums =
      Array::empty(kRowLosses, {in.rows.count, 2}, losses.dtype(), losses.device());
  launch(
      kRowLosses,
      {reading(in.padded), reading(array_of(kRowLosses, labels)), writing(log_sums),
       writing(losses)},
      [&](const Launch& k) { k.backend.cross_entropy(k.stream, in.call(k, ignore_index), k[3]); });
  return record(kRowLosses, std::move(losses), {logits}, {logits, labels, wrap(log_sums)},
                [ignore_index](NodeContext& c) { losses_backward(ignore_index, c); },
                {Footprint::leading(1)});
}

}  // namespace shardgrad::detail
