// The ops that replace or select by indices and masks, in terms of those that pick and add.

#include "shardgrad/autograd/engine/tensor_impl.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/compare.h"
#include "shardgrad/autograd/ops/create.h"
#include "shardgrad/autograd/ops/index.h"
#include "shardgrad/autograd/ops/join.h"
#include "shardgrad/autograd/ops/rearrange.h"
#include "shardgrad/autograd/ops/reduce.h"
#include "shardgrad/autograd/ops/sort.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

namespace {

void check_range(const char* op, const Tensor& index, std::int64_t least, std::int64_t size) {
  if (array_of(op, index).dtype() != DType::Int64) {
    fail("{}: indices are int64, not {}; convert them with to(dtype)", op, index.dtype());
  }
  if (index.numel() == 0) return;
  for (const std::int64_t bound : stack({amin(index), amax(index)}).to_vector<std::int64_t>()) {
    if (bound < least || bound >= size) {
      fail("{}: index {} is out of range for a size of {}", op, bound, size);
    }
  }
}

/// A tensor of the type of x, which a number is converted to.
Tensor values_for(const char* op, const Tensor& x, const Operand& values) {
  if (const std::optional<Scalar>& number = TensorAccess::number(values)) {
    return full({}, *number, {x.dtype(), x.device()});
  }
  const Tensor& tensor = TensorAccess::tensor(values);
  if (array_of(op, tensor).dtype() != x.dtype()) {
    fail("{}: {} cannot be put into {}; convert it with to(dtype)", op, tensor.dtype(), x.dtype());
  }
  return tensor;
}

/// The table, with row i of `rows` in place of its row `places[i]`.
Tensor with_rows(const Tensor& table, const Tensor& places, const Tensor& rows) {
  const Tensor kept = arange(table.size(0), {.device = table.device()});
  // The sort is stable, so each place's last row ends its run.
  const TopK sorted = sort(places);
  const Tensor next = cat({slice(sorted.values, 0, 1), full(1, -1, {.device = table.device()})});
  const Tensor jumps =
      where(sorted.values != next, table.size(0) + sorted.indices - sorted.values, 0);
  return index_select(cat({table, rows}), 0, index_add(kept, 0, sorted.values, jumps));
}

/// A vector of int64 indices for each dimension that the caller's cover.
std::vector<Tensor> coordinates(const char* op, const Dims& shape,
                                const std::vector<Tensor>& indices) {
  std::vector<Tensor> all;
  for (const Tensor& index : indices) {
    const bool mask = array_of(op, index).dtype() == DType::Bool;
    const std::size_t dim = all.size();
    const std::size_t end = dim + (mask ? index.shape().size() : 1);
    if (end > shape.size()) fail("{}: its indices cover more dimensions than {} has", op, shape);
    if (!mask) {
      check_range(op, index, -shape[dim], shape[dim]);
      all.push_back(where(index < 0, index + shape[dim], index));
    } else if (end > dim && index.shape() == subshape(shape, dim, end)) {
      for (const Tensor& column : unbind(nonzero(index), 1)) all.push_back(column);
    } else {
      fail("{}: a mask of {} does not fit {} at dimension {}", op, index.shape(), shape, dim);
    }
  }
  if (all.empty()) fail("{}: there are no indices", op);
  return all;
}

}  // namespace

Tensor scatter(const Tensor& x, std::int64_t dim, const Tensor& index, const Operand& source) {
  constexpr const char* op = "scatter";
  const Dims& shape = array_of(op, x).shape;
  const std::size_t along = checked_dim(op, dim, shape);
  check_range(op, index, 0, axis_of(shape, along).length);
  Tensor values = values_for(op, x, source);
  if (TensorAccess::number(source)) values = expand(values, index.shape());
  bool fits = index.dim() == x.dim() && values.dim() == x.dim();
  for (std::size_t i = 0; fits && i < shape.size(); ++i) {
    const std::int64_t size = index.shape()[i];
    fits = size <= values.shape()[i] && (i == along || size <= shape[i]);
    if (fits) values = slice(values, static_cast<std::int64_t>(i), 0, size);
  }
  if (!fits) fail("{}: indices of {} do not fit {} and the source", op, index.shape(), shape);
  const Tensor places =
      gather(reshape(arange(x.numel(), {.device = x.device()}), shape), dim, index);
  return reshape(with_rows(flatten(x), flatten(places), flatten(values)), shape);
}

Tensor index_copy(const Tensor& x, std::int64_t dim, const Tensor& index, const Tensor& source) {
  constexpr const char* op = "index_copy";
  Dims needed = array_of(op, x).shape;
  const std::size_t along = checked_dim(op, dim, needed);
  check_range(op, index, 0, axis_of(needed, along).length);
  if (!needed.empty()) needed[along] = index.numel();
  if (index.dim() > 1 || values_for(op, x, source).shape() != needed ||
      (needed.empty() && index.numel() != 1)) {
    fail("{}: a vector of indices and a source must fit {}, and {} and {} do not", op, x.shape(),
         index.shape(), source.shape());
  }
  if (needed.empty()) return clone(source);
  return transpose(with_rows(transpose(x, 0, dim), flatten(index), transpose(source, 0, dim)), 0,
                   dim);
}

Tensor index_put(const Tensor& x, const std::vector<Tensor>& indices, const Operand& values,
                 bool accumulate) {
  constexpr const char* op = "index_put";
  const Dims& shape = array_of(op, x).shape;
  const std::vector<Tensor> picked = coordinates(op, shape, indices);
  Tensor places = picked.front();
  for (std::size_t i = 1; i < picked.size(); ++i) {
    broadcast_shapes(op, places.shape(), picked[i].shape());
    places = places * shape[i] + picked[i];
  }
  Dims needed = places.shape();
  for (std::size_t i = picked.size(); i < shape.size(); ++i) needed.push_back(shape[i]);
  const Tensor given = values_for(op, x, values);
  if (!broadcasts_to(given.shape(), needed)) {
    fail("{}: values of {} do not broadcast to the {} that the indices pick", op, given.shape(),
         needed);
  }
  const Axis axis = axis_of(shape, 0, picked.size());
  const Tensor table = reshape(x, {axis.length, axis.inner});
  const Tensor rows = reshape(expand(given, needed), {places.numel(), axis.inner});
  return reshape(accumulate ? index_add(table, 0, flatten(places), rows)
                            : with_rows(table, flatten(places), rows),
                 shape);
}

Tensor masked_select(const Tensor& x, const Tensor& mask) {
  constexpr const char* op = "masked_select";
  if (array_of(op, mask).dtype() != DType::Bool) {
    fail("{}: the mask is {}, not bool; compare it, as in `mask != 0`", op, mask.dtype());
  }
  const Dims shape = broadcast_shapes(op, array_of(op, x).shape, mask.shape());
  return index_select(flatten(expand(x, shape)), 0, flatten(nonzero(flatten(expand(mask, shape)))));
}

}  // namespace shardgrad
