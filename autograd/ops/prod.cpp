// Products are trees of multiplications. Their derivatives then never divide, and so are exact at
// zeros. In float64, no partial product of narrower numbers overflows soon or loses their digits.

#include "shardgrad/autograd/engine/tensor_impl.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/join.h"
#include "shardgrad/autograd/ops/reduce.h"
#include "shardgrad/autograd/ops/view.h"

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

/// The products of neighbours along the second dimension. An odd last element is left out.
Tensor pairs(const Tensor& rows) {
  return slice(rows, 1, 0, -1, 2) * slice(rows, 1, 1, INT64_MAX, 2);
}

/// The running products along the second of three dimensions, from those of the pairs.
Tensor running(const Tensor& rows) {
  const std::int64_t length = rows.size(1);
  if (length < 2) return rows;
  const Tensor odd = running(pairs(rows));
  const Tensor later = slice(rows, 1, 2, length, 2);
  const Tensor even = cat({slice(rows, 1, 0, 1), slice(odd, 1, 0, later.size(1)) * later}, 1);
  const std::int64_t half = length / 2;
  return cat({flatten(stack({slice(even, 1, 0, half), odd}, 2), 1, 2), slice(even, 1, half)}, 1);
}

}  // namespace

Tensor no_adl::prod(const Tensor& x, const Dims& dims, bool keepdim) {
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
  Tensor rows = reshape(permute(widest(x), order), {count(result), -1});
  while (rows.size(1) > 1) {
    rows = rows.size(1) % 2 == 0 ? pairs(rows) : cat({pairs(rows), slice(rows, 1, -1)}, 1);
  }
  return finished(reshape(rows, result), x);
}

Tensor no_adl::cumprod(const Tensor& x, std::int64_t dim) {
  const Dims& shape = array_of("cumprod", x).shape;
  const Axis axis = axis_of(shape, checked_dim("cumprod", dim, shape));
  const Tensor rows = reshape(widest(x), {axis.outer, axis.length, axis.inner});
  return finished(reshape(running(rows), shape), x);
}

}  // namespace shardgrad
