#include "shardgrad/autograd/ops/sort.h"

#include <cmath>
#include "shardgrad/autograd/engine/record.h"
#include "shardgrad/autograd/engine/tensor_impl.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/compare.h"
#include "shardgrad/autograd/ops/index.h"
#include "shardgrad/autograd/ops/parts/mixing.h"
#include "shardgrad/autograd/ops/reduce.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/kernels/calls/launch.h"
#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

namespace {

Array order_of(const char* op, const Array& array, std::size_t dim, bool descending) {
  const std::size_t last = checked_dim(op, -1, array.shape);
  const Array in = densified(array.transposed(dim, last), compute_dtype(array.dtype()));
  const Array order = Array::empty(op, in.shape, DType::Int64, in.device());
  const Axis axis = axis_of(in.shape, last);
  launch(op, {reading(in), writing(order)}, [&](const Launch& call) {
    call.backend.argsort(call.stream, {axis.outer, axis.length}, descending, call[0], call[1]);
  });
  return order.transposed(dim, last);
}

Tensor chosen(const char* op, const Tensor& x, std::int64_t dim, const Tensor& indices) {
  return gather(to_be_mixed(op, x, checked_dim(op, dim, x.shape())), dim, indices);
}

TopK extreme(const char* op, const Tensor& x, std::int64_t dim, bool keepdim,
             decltype(argmax) find) {
  const Dims& shape = array_of(op, x).shape;
  if (axis_of(shape, checked_dim(op, dim, shape)).length == 0) {
    fail("{}: {} has no elements to choose from", op, shape);
  }
  const Tensor indices = find(x, dim, true);
  const Tensor values = chosen(op, x, dim, indices);
  return keepdim ? TopK{values, indices} : TopK{values.squeeze(dim), indices.squeeze(dim)};
}

Tensor middle_position(const Tensor& x, std::optional<std::int64_t> dim, bool /*keepdim*/) {
  const std::size_t along = checked_dim("median", dim.value_or(0), x.shape());
  Tensor order = wrap(order_of("median", array_of("median", x), along, false));
  if (x.dim() == 0) return order;
  const auto at = static_cast<std::int64_t>(along);
  const Tensor nans = isnan(x), middle = unsqueeze(select(order, at, (x.size(at) - 1) / 2), at);
  return where(any(nans, at, true), argmax(nans, at, true), middle);
}

}  // namespace

Tensor argsort(const Tensor& x, std::int64_t dim, bool descending) {
  const Array& array = array_of("argsort", x);
  return wrap(order_of("argsort", array, checked_dim("argsort", dim, array.shape), descending));
}

TopK topk(const Tensor& x, std::int64_t k, std::int64_t dim, bool largest) {
  const Array& array = array_of("topk", x);
  const std::size_t along = checked_dim("topk", dim, array.shape);
  if (k < (array.rank() == 0 ? 1 : 0) || k > axis_of(array.shape, along).length) {
    fail("topk: cannot choose {} elements along dimension {} of {}", k, dim, array.shape);
  }
  Array order = order_of("topk", array, along, largest);
  if (array.rank() > 0) order = copied(order.sliced(along, 0, k), DType::Int64);
  const Tensor indices = wrap(std::move(order));
  return {chosen("topk", x, dim, indices), indices};
}

Tensor nonzero(const Tensor& x) {
  const Dims& shape = array_of("nonzero", x).shape;
  const Tensor truths = (x != 0).flatten();
  const auto found = truths.sum().item<std::int64_t>();
  const Array out = Array::empty("nonzero", {found, x.dim()}, DType::Int64, x.device());
  if (out.size() == 0) return wrap(out);
  Tensor places = argsort(truths, 0, true).slice(0, 0, found);
  for (std::size_t i = shape.size(); i-- > 0;) {
    // The half keeps the quotient clear of whole numbers, so truncating it is exact.
    const Tensor quotient = ((places.to(DType::Float64) + 0.5) / shape[i]).to(DType::Int64);
    assign(out.selected(1, static_cast<std::int64_t>(i)),
           array_of("nonzero", places - quotient * shape[i]));
    places = quotient;
  }
  return wrap(out);
}

TopK sort(const Tensor& x, std::int64_t dim, bool descending) {
  const Array& array = array_of("sort", x);
  const Tensor indices =
      wrap(order_of("sort", array, checked_dim("sort", dim, array.shape), descending));
  return {chosen("sort", x, dim, indices), indices};
}

TopK max(const Tensor& x, std::int64_t dim, bool keepdim) {
  return extreme("max", x, dim, keepdim, argmax);
}

TopK min(const Tensor& x, std::int64_t dim, bool keepdim) {
  return extreme("min", x, dim, keepdim, argmin);
}

TopK median(const Tensor& x, std::int64_t dim, bool keepdim) {
  return extreme("median", x, dim, keepdim, middle_position);
}

Tensor median(const Tensor& x) {
  array_of("median", x);
  Tensor middle = median(flatten(x.detach()), 0).values;
  if (!is_floating(x.dtype())) return middle;
  const Tensor ties = logical_or(x == middle, isnan(x));
  return record(
      "median", array_of("median", middle), {x}, {ties},
      [](NodeContext& c) { c.give(0, where(c.saved(0), c.cotangent() / sum(c.saved(0)), 0)); },
      {Footprint::leading(0)});
}

}  // namespace shardgrad
