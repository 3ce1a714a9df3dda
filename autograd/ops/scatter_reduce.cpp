#include <cmath>
#include <limits>

#include "shardgrad/autograd/engine/record.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/compare.h"
#include "shardgrad/autograd/ops/create.h"
#include "shardgrad/autograd/ops/index.h"
#include "shardgrad/autograd/ops/join.h"
#include "shardgrad/autograd/ops/parts/picking.h"
#include "shardgrad/autograd/ops/parts/pointwise.h"
#include "shardgrad/autograd/ops/reduce.h"
#include "shardgrad/autograd/ops/sort.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/kernels/calls/elementwise.h"
#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

namespace {

constexpr const char* kScatterReduce = "scatter_reduce";

/// The indices with a size of 1 wherever they were expanded, but along `dim`.
Tensor distinct_indices(const Tensor& index, std::int64_t dim) {
  Dims shape = array_of(kScatterReduce, index).unexpanded().shape;
  shape[dim] = index.size(dim);
  return expand(wrap(array_of(kScatterReduce, index).unexpanded()), shape);
}

/// How many elements come to each place of x, in a shape that broadcasts to it.
Tensor arrivals(const Tensor& x, std::int64_t dim, const Tensor& index) {
  const Tensor distinct = distinct_indices(index, dim);
  Dims shape = distinct.shape();
  shape[dim] = x.size(dim);
  const Array counts = filled(shape, 0, DType::Int64, x.device());
  join_picked({kScatterReduce, static_cast<std::size_t>(dim), true}, Joining::Add, counts,
              array_of(kScatterReduce, distinct), array_of(kScatterReduce, repeated(1, distinct)));
  return wrap(counts);
}

/// For each element of the source, the product of the others that go to its place, with no
/// division. In the order of their places, running products double their reach from either side.
Tensor products_of_others(const Tensor& x, std::int64_t dim, const Tensor& index,
                          const Tensor& source) {
  const auto most = amax(arrivals(x, dim, index)).item<std::int64_t>();
  const TopK places = sort(distinct_indices(index, dim), dim);
  const Tensor sorted = take_along_dim(source, places.indices, dim);
  const auto neighbours = [&](const Tensor& y, std::int64_t distance, bool before) {
    if (distance >= most) return ones_like(y);
    const Tensor same =
        slice(places.values, dim, distance) == slice(places.values, dim, 0, -distance);
    const Tensor near =
        where(same, before ? slice(y, dim, 0, -distance) : slice(y, dim, distance), 1);
    const Tensor edge = ones_like(slice(y, dim, 0, distance));
    return before ? cat({edge, near}, dim) : cat({near, edge}, dim);
  };
  const auto side = [&](bool before) {
    Tensor y = neighbours(sorted, 1, before);
    for (std::int64_t reach = 1; reach + 1 < most; reach *= 2) y = y * neighbours(y, reach, before);
    return y;
  };
  return take_along_dim(side(true) * side(false), argsort(places.indices, dim), dim);
}

/// x, with the source joined to it. It saves x, the source, the indices and the result.
Tensor scattered(Joining joining, const Tensor& x, std::int64_t dim, const Tensor& index,
                 const Tensor& source, bool include_self = true);

void differentiate_product(std::int64_t dim, NodeContext& c) {
  const Tensor x = c.saved(0), source = c.saved(1), index = c.saved(2), y = c.saved(3);
  const Tensor& g = c.cotangent();
  // Dividing is quicker, and right while no product is near 0 or infinite.
  if (!NodeContext::recording() && all(isfinite(y + 1 / y)).item<bool>()) {
    c.give(0, [&] { return g * (y / x); });
    return c.give(1, [&] { return gather(g * y, dim, index) / source; });
  }
  c.give(0, [&] { return g * scattered(Joining::Multiply, ones_like(x), dim, index, source); });
  c.give(1, [&] { return gather(g * x, dim, index) * products_of_others(x, dim, index, source); });
}

void differentiate_extreme(std::int64_t dim, bool include_self, NodeContext& c) {
  const Tensor index = c.saved(2), y = c.saved(3).detach();
  Tensor kept = c.saved(0) == y;
  if (!include_self) kept = logical_and(kept, arrivals(y, dim, index) == 0);
  const Tensor winners = gather(y, dim, index);
  const Array& wins = array_of(kScatterReduce, winners);
  map<functors::Equal>(kScatterReduce, wins, {wins, array_of(kScatterReduce, c.saved(1))});
  const Tensor shares = c.cotangent() / scatter_add(to(kept, y.dtype()), dim, index, winners);
  c.give(0, [&] { return shares * kept; });
  c.give(1, [&] { return gather(shares, dim, index) * winners; });
}

Tensor scattered(Joining joining, const Tensor& x, std::int64_t dim, const Tensor& index,
                 const Tensor& source, bool include_self) {
  const auto along = static_cast<std::size_t>(dim);
  Array y = copied(array_of(kScatterReduce, x), x.dtype());
  join_picked({kScatterReduce, along, true}, joining, y, array_of(kScatterReduce, index),
              array_of(kScatterReduce, source));
  const auto derivative = [=](NodeContext& c) {
    joining == Joining::Multiply ? differentiate_product(dim, c)
                                 : differentiate_extreme(dim, include_self, c);
  };
  return record(kScatterReduce, std::move(y), {x, source}, {x, source, index, kResult}, derivative,
                {Footprint::along(along, x.dim()).moving()});
}

/// The value that changes nothing.
Scalar neutral(ScatterReduction reduction, DType dtype) {
  const bool floating = is_floating(dtype);
  if (reduction == ScatterReduction::Max) return floating ? Scalar(-INFINITY) : Scalar(INT64_MIN);
  if (reduction == ScatterReduction::Min) return floating ? Scalar(INFINITY) : Scalar(INT64_MAX);
  return reduction == ScatterReduction::Prod ? 1 : 0;
}

/// For operands that cover each other.
Tensor reduce_into(Tensor x, std::int64_t dim, const Tensor& index, const Tensor& source,
                   ScatterReduction reduction, bool include_self) {
  using Kind = ScatterReduction;
  const Tensor counts =
      include_self && reduction != Kind::Mean ? Tensor() : arrivals(x, dim, index);
  if (!include_self) x = where(counts > 0, neutral(reduction, x.dtype()), x);
  if (reduction == Kind::Sum || reduction == Kind::Mean) {
    Tensor sums = scatter_add(x, dim, index, source);
    if (reduction == Kind::Sum) return sums;
    return sums / to(include_self ? counts + 1 : clamp(counts, 1), x.dtype());
  }
  if (reduction == Kind::Prod) return scattered(Joining::Multiply, x, dim, index, source);
  return scattered(reduction == Kind::Max ? Joining::Max : Joining::Min, x, dim, index, source,
                   include_self);
}

}  // namespace

Tensor scatter_reduce(const Tensor& x, std::int64_t dim, const Tensor& index, const Tensor& source,
                      ScatterReduction reduction, bool include_self) {
  const Picking picking{kScatterReduce,
                        checked_dim(kScatterReduce, dim, array_of(kScatterReduce, x).shape), true};
  if (reduction == ScatterReduction::Mean) floating_array_of(kScatterReduce, x);
  // As in `prod`, a product is taken in float64.
  const bool multiplies = reduction == ScatterReduction::Prod && is_floating(x.dtype());
  const DType wide = multiplies ? DType::Float64 : compute_dtype(x.dtype());
  return scatter_with(picking, x, index, source, [&](const Tensor& table, const Tensor& part) {
    if (index.numel() == 0) return clone(table);
    const auto row = [](const Tensor& t) { return t.dim() == 0 ? unsqueeze(t, 0) : t; };
    const Tensor y = reduce_into(to(row(table), wide), static_cast<std::int64_t>(picking.dim),
                                 row(index), to(row(part), wide), reduction, include_self);
    return reshape(to(y, x.dtype()), table.shape());
  });
}

}  // namespace shardgrad
