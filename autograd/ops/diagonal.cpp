// Taking a diagonal and laying one into zeros are each other's derivative.

#include <algorithm>

#include "shardgrad/autograd/engine/record.h"
#include "shardgrad/autograd/ops/rearrange.h"
#include "shardgrad/autograd/ops/reduce.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

namespace {

struct Diagonal {
  std::int64_t offset;
  std::size_t rows, columns;  // the dimensions

  Array of(const Array& array) const {
    const std::int64_t shift = std::clamp(offset, -array.shape[rows], array.shape[columns]);
    const std::int64_t row = std::max<std::int64_t>(-shift, 0);
    const std::int64_t column = std::max<std::int64_t>(shift, 0);
    const std::int64_t length = std::min(array.shape[rows] - row, array.shape[columns] - column);
    Array view = array.sliced(rows, row, length).sliced(columns, column, length);
    for (const std::size_t dim : {std::max(rows, columns), std::min(rows, columns)}) {
      view.shape.erase(dim);
      view.strides.erase(dim);
    }
    view.shape.push_back(length);
    view.strides.push_back(array.strides[rows] + array.strides[columns]);
    return view;
  }
};

Tensor taken(const Tensor& x, const Diagonal& diagonal);

Tensor laid(const Tensor& values, const Diagonal& diagonal, const Dims& shape) {
  Array out = Array::empty("diag", shape, values.dtype(), values.device());
  assign(out, Scalar(0));
  assign(diagonal.of(out), array_of("diag", values));
  return record("diag", std::move(out), {values}, {},
                [diagonal](NodeContext& c) { c.give(0, taken(c.cotangent(), diagonal)); },
                {Footprint::leading(std::min(diagonal.rows, diagonal.columns)).moving()});
}

Tensor taken(const Tensor& x, const Diagonal& diagonal) {
  return record(
      "diagonal", diagonal.of(array_of("diagonal", x)), {x}, {},
      [diagonal](NodeContext& c) { c.give(0, laid(c.cotangent(), diagonal, c.input(0).shape)); },
      {Footprint::leading(std::min(diagonal.rows, diagonal.columns)).moving()});
}

}  // namespace

Tensor diagonal(const Tensor& x, std::int64_t offset, std::int64_t dim1, std::int64_t dim2) {
  const Dims& shape = array_of("diagonal", x).shape;
  const Diagonal which{offset, checked_dim("diagonal", dim1, shape),
                       checked_dim("diagonal", dim2, shape)};
  if (which.rows == which.columns) {
    fail("diagonal: {} and {} are the same dimension of {}", dim1, dim2, shape);
  }
  return taken(x, which);
}

Tensor diag(const Tensor& x, std::int64_t offset) {
  if (array_of("diag", x).rank() == 2) return clone(taken(x, {offset, 0, 1}));
  if (x.dim() != 1) fail("diag: {} is neither a vector nor a matrix", x.shape());
  return diag_embed(x, offset);
}

Tensor diag_embed(const Tensor& x, std::int64_t offset, std::int64_t dim1, std::int64_t dim2) {
  constexpr const char* op = "diag_embed";
  Dims shape = array_of(op, x).shape;
  if (shape.empty()) fail("{}: a scalar is no diagonal", op);
  const Diagonal which{offset, checked_new_dim(op, dim1, shape), checked_new_dim(op, dim2, shape)};
  if (which.rows == which.columns) fail("{}: {} and {} are the same dimension", op, dim1, dim2);
  const std::int64_t side =
      shape.back() + std::abs(std::clamp(offset, INT64_MIN / 2, INT64_MAX / 2));
  shape.erase(shape.size() - 1);
  shape.insert(std::min(which.rows, which.columns), side);
  shape.insert(std::max(which.rows, which.columns), side);
  return laid(x, which, shape);
}

Tensor trace(const Tensor& x) {
  if (array_of("trace", x).rank() != 2) fail("trace: {} is not a matrix", x.shape());
  return sum(taken(x, {0, 0, 1}));
}

}  // namespace shardgrad
