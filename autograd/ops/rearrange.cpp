#include "shardgrad/autograd/ops/rearrange.h"

#include "shardgrad/autograd/engine/tensor_impl.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/create.h"
#include "shardgrad/autograd/ops/index.h"
#include "shardgrad/autograd/ops/join.h"
#include "shardgrad/autograd/ops/reduce.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

namespace {

/// y, but no view of x, since the caller may write to it.
Tensor apart(const Tensor& y, const Tensor& x) { return y.is_same(x) ? clone(y) : y; }

/// Repeats along a dimension: all of it if `end_to_end`, and else each slice.
Tensor repeated_along(const char* op, const Tensor& x, std::size_t dim, std::int64_t times,
                      bool end_to_end) {
  if (times < 0) fail("{}: nothing can be repeated {} times", op, times);
  const Axis axis = axis_of(x.shape(), dim);
  Dims shape = x.shape();
  shape[dim] = checked_count(op, {axis.length, times});
  checked_count(op, shape);
  const Tensor spread =
      unsqueeze(reshape(x, {axis.outer, axis.length, axis.inner}), end_to_end ? 1 : 2);
  Dims sizes = spread.shape();
  sizes[end_to_end ? 1 : 2] = times;
  return reshape(clone(expand(spread, sizes)), shape);
}

/// Each position in a vector of counts, so many times.
Tensor positions_repeated(const char* op, const Tensor& counts) {
  if (counts.numel() == 0) return counts;
  if (const auto least = amin(counts).item<std::int64_t>(); least < 0) {
    fail("{}: nothing can be repeated {} times", op, least);
  }
  if (const auto total = sum(to(counts, DType::Float64)).item<double>(); total > 0x1p53) {
    fail("{}: a result of {} slices has too many elements", op, total);
  }
  const Tensor ends = cumsum(counts, 0);
  const auto total = ends[-1].item<std::int64_t>();
  const Tensor none = zeros(total + 1, {DType::Int64, counts.device()});
  return slice(cumsum(index_add(none, 0, ends, ones_like(ends)), 0), 0, 0, total);
}

}  // namespace

Tensor flip(const Tensor& x, const Dims& dims) {
  checked_dims("flip", dims, array_of("flip", x).shape);
  Tensor y = x;
  for (const std::int64_t dim : dims) {
    if (x.dim() == 0 || x.size(dim) < 2) continue;
    y = index_select(y, dim, arange(x.size(dim) - 1, -1, -1, {.device = x.device()}));
  }
  return apart(y, x);
}

Tensor roll(const Tensor& x, const Dims& shifts, const Dims& dims) {
  const Dims& shape = array_of("roll", x).shape;
  if (shifts.size() != std::max<std::size_t>(dims.size(), 1)) {
    fail("roll: the shifts {} are not one for each of the dimensions {}", shifts, dims);
  }
  if (dims.empty()) return reshape(roll(flatten(x), shifts, 0), shape);
  Tensor y = x;
  for (std::size_t i = 0; i < dims.size(); ++i) {
    const std::int64_t length = axis_of(shape, checked_dim("roll", dims[i], shape)).length;
    if (length < 2) continue;
    const std::int64_t wrapped = (shifts[i] % length + length) % length;
    const std::vector<Tensor> parts = split_with_sizes(y, {length - wrapped, wrapped}, dims[i]);
    y = cat({parts[1], parts[0]}, dims[i]);
  }
  return apart(y, x);
}

Tensor repeat(const Tensor& x, const Dims& repeats) {
  Dims shape = array_of("repeat", x).shape;
  if (repeats.size() < shape.size()) {
    fail("repeat: the repeats {} are fewer than the dimensions of {}", repeats, shape);
  }
  while (shape.size() < repeats.size()) shape.insert(0, 1);
  const Tensor first = reshape(x, shape);
  Tensor y = first;
  for (std::size_t i = repeats.size(); i-- > 0;) {
    if (repeats[i] != 1) y = repeated_along("repeat", y, i, repeats[i], true);
  }
  return apart(y, first);
}

Tensor repeat_interleave(const Tensor& x, const Operand& repeats, std::optional<std::int64_t> dim) {
  constexpr const char* op = "repeat_interleave";
  const Tensor slices = array_of(op, x).rank() > 0 && dim ? x : flatten(x);
  const std::size_t along = checked_dim(op, dim.value_or(0), slices.shape());
  const std::optional<Scalar>& number = TensorAccess::number(repeats);
  const Tensor& counts = TensorAccess::tensor(repeats);
  if (const DType dtype = number ? number->dtype() : array_of(op, counts).dtype();
      dtype != DType::Int64) {
    fail("{}: repeats are int64, not {}", op, dtype);
  }
  if (number || (counts.numel() == 1 && counts.dim() <= 1)) {
    return repeated_along(op, slices, along,
                          number ? number->as<std::int64_t>() : counts.item<std::int64_t>(), false);
  }
  if (counts.shape() != Dims{slices.shape()[along]}) {
    fail("{}: repeats of {} do not fit dimension {} of {}", op, counts.shape(), along,
         slices.shape());
  }
  return index_select(slices, static_cast<std::int64_t>(along), positions_repeated(op, counts));
}

std::vector<Tensor> unbind(const Tensor& x, std::int64_t dim) {
  const Dims& shape = array_of("unbind", x).shape;
  if (shape.empty()) fail("unbind: a scalar has no dimension {}", dim);
  if (shape[checked_dim("unbind", dim, shape)] == 0) return {};
  std::vector<Tensor> slices = split(x, 1, dim);
  for (Tensor& one : slices) one = squeeze(one, dim);
  return slices;
}

std::vector<Tensor> meshgrid(const std::vector<Tensor>& vectors, Indexing indexing) {
  if (vectors.empty() || vectors.size() > Dims::kCapacity) {
    fail("meshgrid: {} vectors are not from 1 to {}", vectors.size(), Dims::kCapacity);
  }
  Dims shape;
  for (const Tensor& vector : vectors) {
    if (array_of("meshgrid", vector).rank() > 1) fail("meshgrid: {} is no vector", vector.shape());
    shape.push_back(vector.numel());
  }
  checked_count("meshgrid", shape);
  std::vector<Tensor> grids;
  for (std::size_t i = 0; i < vectors.size(); ++i) {
    const Tensor grid =
        expand(reshape(vectors[i], reduced_shape(shape, {~(1U << i)}, true)), shape);
    grids.push_back(indexing == Indexing::XY && shape.size() > 1 ? transpose(grid, 0, 1) : grid);
  }
  return grids;
}

Tensor unfold(const Tensor& x, std::int64_t dim, std::int64_t size, std::int64_t step) {
  const Dims& shape = array_of("unfold", x).shape;
  const std::size_t along = checked_dim("unfold", dim, shape);
  const std::int64_t length = axis_of(shape, along).length;
  checked_new_dim("unfold", -1, shape);
  if (size < 0 || size > length || step < 1) {
    fail("unfold: windows of {} that are {} apart do not fit dimension {} of {}", size, step, dim,
         shape);
  }
  if (shape.empty()) return clone(expand(x, size));
  const std::int64_t windows = (length - size) / step + 1;
  const TensorOptions here{.device = x.device()};
  const Tensor places = unsqueeze(arange(windows, here) * step, 1) + arange(size, here);
  const auto at = static_cast<std::int64_t>(along);
  return movedim(unflatten(index_select(x, at, flatten(places)), at, {windows, size}), at + 1, -1);
}

}  // namespace shardgrad
