// Products are taken from the first factor on, in float64, so they overflow only if a running
// product does. Their derivatives are recurrences too. Those never divide, and so are exact at
// zeros.

#include <cmath>

#include "shardgrad/autograd/engine/record.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/compare.h"
#include "shardgrad/autograd/ops/create.h"
#include "shardgrad/autograd/ops/join.h"
#include "shardgrad/autograd/ops/reduce.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/kernels/calls/launch.h"

namespace shardgrad {

using namespace detail;

namespace {

Tensor widest(const Tensor& x) {
  return to(x, is_floating(x.dtype()) ? DType::Float64 : DType::Int64);
}

/// The result in its own type, and never a view of x.
Tensor finished(const Tensor& y, const Tensor& x) {
  const DType dtype = promote(x.dtype(), DType::Int64);
  return y.dtype() == dtype ? clone(y) : to(y, dtype);
}

/// Each element's predecessor along the second of three dimensions, and `first` before all.
Tensor shifted(const Tensor& x, bool reversed, double first) {
  const Tensor edge = full({x.size(0), 1, x.size(2)}, first, {x.dtype(), x.device()});
  return reversed ? cat({slice(x, 1, 1), edge}, 1) : cat({edge, slice(x, 1, 0, -1)}, 1);
}

/// yᵢ = factorsᵢ yᵢ₋₁ + termsᵢ along that dimension, or with no terms the running product.
Tensor recurrence(const char* op, const Tensor& factors, const Tensor& terms, bool reversed) {
  const Array& array = array_of(op, factors);
  Array y = Array::empty(op, array.shape, array.dtype(), array.device());
  launch(op, {reading(array), reading(optional_array_of(terms)), writing(y)}, [&](const Launch& k) {
    k.backend.recur(k.stream, axis_of(array.shape, 1), reversed, k[0], k[1], k[2]);
  });
  const double start = terms.defined() ? 0 : 1;
  return record(op, std::move(y), {factors, terms}, {factors, {kResult, for_input(0)}},
                [op, reversed, start](NodeContext& c) {
                  const Tensor g =
                      recurrence(op, shifted(c.saved(0), !reversed, 0), c.cotangent(), !reversed);
                  c.give(1, g);
                  c.give(0, [&] {
                    // Beside an exact 0, the other side of a factor may well have overflowed.
                    const Tensor before = shifted(c.saved(1), reversed, start);
                    const auto unless_void = [](const Tensor& x, const Tensor& other) {
                      return where(logical_and(other == 0, abs(x.detach()) == INFINITY), 0, x);
                    };
                    return unless_void(g, before) * unless_void(before, g);
                  });
                },
                {Footprint::along(1, 3)});
}

}  // namespace

Tensor prod(const Tensor& x, const Dims& dims, bool keepdim) {
  const Dims& shape = array_of("prod", x).shape;
  const DimSet set = checked_dims("prod", dims, shape);
  if (x.numel() == 0) return sum(x, dims, keepdim) + 1;
  Dims order;
  for (const bool reduced : {false, true}) {
    for (std::size_t i = 0; i < shape.size(); ++i) {
      if (set.has(i) == reduced) order.push_back(static_cast<std::int64_t>(i));
    }
  }
  const Dims result = reduced_shape(shape, set, keepdim);
  const Tensor rows = reshape(permute(widest(x), order), {count(result), -1, 1});
  return finished(reshape(select(recurrence("prod", rows, {}, false), 1, -1), result), x);
}

Tensor cumprod(const Tensor& x, std::int64_t dim) {
  const Dims& shape = array_of("cumprod", x).shape;
  const Axis axis = axis_of(shape, checked_dim("cumprod", dim, shape));
  if (x.numel() == 0) return finished(x, x);
  const Tensor rows = reshape(widest(x), {axis.outer, axis.length, axis.inner});
  return finished(reshape(recurrence("cumprod", rows, {}, false), shape), x);
}

}  // namespace shardgrad
