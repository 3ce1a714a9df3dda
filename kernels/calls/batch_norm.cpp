#include "shardgrad/kernels/calls/batch_norm.h"

#include <utility>

#include "shardgrad/kernels/calls/elementwise.h"
#include "shardgrad/kernels/calls/reduce.h"
#include "shardgrad/kernels/interface/images.h"
#include "shardgrad/runtime/memory/pins.h"
#include "shardgrad/runtime/ranks/progress.h"

namespace shardgrad::detail {
namespace {

/// Pins arrays as they are, whatever their types, and points each span at its array.
class PinnedSpans {
 public:
  using Operand = std::pair<Use, Span*>;

  PinnedSpans(std::initializer_list<Operand> operands) : pins_(kBatchNorm, uses_of(operands)) {
    std::size_t i = 0;
    for (const auto& [use, span] : operands) {
      if (use.array->defined()) *span = {pins_[i], use.array->dtype()};
      ++i;
    }
  }

  Stream stream() const { return pins_.stream(); }
  ImageKernels& kernels() const { return backend(stream().device).images(); }

 private:
  static std::vector<Use> uses_of(std::initializer_list<Operand> operands) {
    std::vector<Use> uses;
    uses.reserve(operands.size());
    for (const Operand& operand : operands) uses.push_back(operand.first);
    return uses;
  }

  Pins pins_;
};

/// Makes the operands dense, and gives the call without its spans.
BatchNormCall prepared(BatchNormPass& pass) {
  for (Array* array : {&pass.x, &pass.g, &pass.a, &pass.weight, &pass.u, &pass.bias, &pass.origin,
                       &pass.variance}) {
    *array = densified(*array);
  }
  BatchNormCall call;
  call.order = pass.order;
  call.axis = axis_of((pass.order == 0 ? pass.x : pass.g).shape, 1);
  if (call.axis.inner == 0) call.axis = {0, call.axis.length, 1};
  call.count = pass.count;
  call.eps = pass.eps;
  call.parts = pass.sums.defined() ? pass.sums.shape[0] : 0;
  return call;
}

}  // namespace

void BatchNormPass::sum() {
  BatchNormCall call = prepared(*this);
  // Without x, no result uses the sums that it is in.
  const Array& values = x.defined() ? x : g;
  const std::int64_t channels = call.axis.length;
  ImageKernels& kernels = backend(values.device()).images();
  call.parts = channels > 0 ? kernels.batch_norm_parts(call.axis, values.dtype()) : 1;
  sums = Array::empty(kBatchNorm, {call.parts, channels, BatchNormCall::sums_at(order)},
                      DType::Float64, values.device());
  if (channels == 0) return;
  const Array& known = order == 0 ? origin : statistics;
  const PinnedSpans pinned{{reading(values), &call.x},
                           {reading(g), &call.g},
                           {reading(a), &call.a},
                           {reading(known), order == 0 ? &call.origin : &call.statistics},
                           {writing(sums), &call.sums}};
  const Computing computing("kernel", kBatchNorm);
  kernels.batch_norm_sums(pinned.stream(), call);
}

Array BatchNormPass::own_totals() const {
  Array own = sums.shape[0] == 1 ? sums : reduced(kBatchNorm, Reducer::Sum, sums, DimSet{1});
  if (order == 0) return own;
  const Array all = Array::empty(kBatchNorm, {order == 2 ? 3 : 1, own.shape[1], own.shape[2]},
                                 own.dtype(), own.device());
  const auto scale = [&](std::int64_t index, const Array& factors, double absent) {
    const Array column = factors.defined() ? factors.as({factors.size(), 1}) : factors;
    map<functors::Mul>(kBatchNorm, all.sliced(0, index, 1),
                       {own, column.defined() ? Input(column) : Input(Scalar(absent))});
  };
  scale(0, weight, 1);
  if (order == 2) {
    scale(1, {}, 1);
    scale(2, u, 0);
  }
  return all;
}

void BatchNormPass::finish(const std::array<Result, 2>& results, const Array& dweight,
                           const Array& dbias) {
  BatchNormCall call = prepared(*this);
  if (call.axis.length == 0) return;
  const PinnedSpans operands{
      {reading(x), &call.x},
      {reading(g), &call.g},
      {reading(a), &call.a},
      {reading(weight), &call.weight},
      {reading(u), &call.u},
      {reading(bias), &call.bias},
      {reading(origin), &call.origin},
      {reading(variance), &call.variance},
      {reading(sums), &call.sums},
      {reading(totals), &call.totals},
      {order == 0 ? writing(statistics) : reading(statistics), &call.statistics}};
  const PinnedSpans outputs{{reading(results[0].before), &call.results[0].before},
                            {writing(results[0].after), &call.results[0].after},
                            {reading(results[1].before), &call.results[1].before},
                            {writing(results[1].after), &call.results[1].after},
                            {writing(dweight), &call.dweight},
                            {writing(dbias), &call.dbias}};
  const Computing computing("kernel", kBatchNorm);
  operands.kernels().batch_norm(operands.stream(), call);
}

void follow_batch(RunningCall call, const Array& statistics, const Array& mean,
                  const Array& variance, const Array& batches) {
  const PinnedSpans pinned{{reading(statistics), &call.statistics},
                           {writing(mean), &call.mean},
                           {writing(variance), &call.variance},
                           {writing(batches), &call.batches}};
  const Computing computing("kernel", kBatchNorm);
  pinned.kernels().follow_batch(pinned.stream(), call);
}

}  // namespace shardgrad::detail
