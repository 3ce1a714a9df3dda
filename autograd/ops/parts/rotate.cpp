#include "shardgrad/autograd/ops/parts/rotate.h"

#include <algorithm>
#include <numeric>

#include "shardgrad/autograd/engine/record.h"
#include "shardgrad/kernels/calls/rows.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

constexpr const char* kRotate = "rotate";

/// The dimensions in the order in which the rows lie in memory.
Dims order_of_rows(const Array& x) {
  std::vector<std::int64_t> order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end() - 1,
                   [&](std::int64_t a, std::int64_t b) { return x.strides[a] > x.strides[b]; });
  return order;
}

/// The result's rows lie as x's do, so heads that were split off a projection need no copy.
Array turned(const Array& x, const Array& cosines, const Array& sines, bool back) {
  const Dims order = order_of_rows(x);
  const Array in = x.permuted(order);
  const Array out = Array::empty(kRotate, in.shape, x.dtype(), x.device());
  const std::size_t last = x.rank() - 1;
  Dims halves = x.shape;
  halves[last] /= 2;
  Array cos = cosines.expanded(halves).permuted(order);
  Array sin = sines.expanded(halves).permuted(order);
  // The angles need no rows for the first dimensions that repeat them, nor for the last.
  const auto drops = [&](std::size_t dim) {
    if (cos.shape[dim] != 1 && (cos.strides[dim] != 0 || sin.strides[dim] != 0)) return false;
    cos.shape[dim] = sin.shape[dim] = 1;
    return true;
  };
  std::int64_t repeat = 1;
  for (std::size_t dim = last; dim > 0 && drops(dim - 1); --dim) repeat *= in.shape[dim - 1];
  for (std::size_t dim = 0; dim < last && drops(dim);) ++dim;
  launch(
      kRotate, {reading(in), reading(cos), reading(sin), writing(out)},
      [&](const Launch& k) {
        k.backend.rotate(k.stream, {rows_in(in.shape).count, halves[last], repeat,
                                    rows_in(cos.shape).count, back, k[0], k[1], k[2], k[3]});
      },
      Takes::AnyDType);
  Dims inverse = order;
  for (std::size_t dim = 0; dim < order.size(); ++dim) {
    inverse[order[dim]] = static_cast<std::int64_t>(dim);
  }
  return out.permuted(inverse);
}

/// The transpose of a rotation is the rotation back.
Tensor turn(const Tensor& x, const Tensor& cosines, const Tensor& sines, bool back) {
  return record(
      kRotate,
      turned(array_of(kRotate, x), array_of(kRotate, cosines), array_of(kRotate, sines), back), {x},
      {cosines, sines},
      [back](NodeContext& c) { c.give(0, turn(c.cotangent(), c.saved(0), c.saved(1), !back)); },
      {Footprint::leading(x.dim() - 1),
       [&](const Tensor& t) { return turn(t, cosines, sines, back); }});
}

}  // namespace

Tensor rotate(const Tensor& x, const Tensor& cosines, const Tensor& sines) {
  Dims halves = floating_array_of(kRotate, x).shape;
  if (halves.empty() || halves.back() % 2 != 0) {
    fail("{}: the rows of {} are not made of pairs", kRotate, halves);
  }
  halves.back() /= 2;
  for (const Tensor& angles : {cosines, sines}) {
    if (array_of(kRotate, angles).dtype() != x.dtype() || !broadcasts_to(angles.shape(), halves)) {
      fail("{}: angles of {} {} do not fit {} {}", kRotate, angles.dtype(), angles.shape(),
           x.dtype(), x.shape());
    }
  }
  return turn(x, cosines, sines, false);
}

}  // namespace shardgrad::detail
