#include "shardgrad/autograd/ops/view.h"

#include <algorithm>

#include "shardgrad/autograd/engine/record.h"
#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

namespace {

/// Records a result whose cotangent is its input's too, but for broadcasting and type.
Tensor passed_on(const char* op, Array result, const Tensor& x) {
  return record(
      op, std::move(result), {x}, {}, [](NodeContext& c) { c.give(0, c.cotangent()); },
      kElementwise);
}

Tensor reshaped(const char* op, const Tensor& x, const Dims& shape) {
  const Array& array = array_of(op, x);
  if (shape == array.shape) return x;
  return record(op, regrouped(array, shape), {x}, {},
                [op](NodeContext& c) { c.give(0, reshaped(op, c.cotangent(), c.input(0).shape)); },
                {Footprint::regrouped(), [&](const Tensor& t) { return reshaped(op, t, shape); }});
}

/// A slice along one dimension, or a single index of it.
struct Part {
  std::size_t dim;
  std::int64_t start, length, step;
  bool drops_dim;

  const char* op() const { return drops_dim ? "select" : "slice"; }
  Footprint footprint(const Tensor& x) const {
    return Footprint::along(dim, x.dim(), !drops_dim).moving();
  }
  Array of(const Array& array) const {
    return drops_dim ? array.selected(dim, start) : array.sliced(dim, start, length, step);
  }
};

Tensor take_part(const Tensor& x, const Part& part);

/// Adds x to one part of `sum`, whose elements it takes over.
Tensor add_to_part(const Tensor& sum, const Part& part, const Tensor& x) {
  const Array& out = array_of(part.op(), sum);
  accumulate(part.of(out), array_of(part.op(), x), false);
  return record(part.op(), out, {sum, x}, {},
                [part](NodeContext& c) {
                  c.give(0, c.cotangent());
                  c.give(1, [&] { return take_part(c.cotangent(), part); });
                },
                {part.dim > 0 ? Footprint::leading(part.dim).moving() : Footprint()});
}

Tensor take_part(const Tensor& x, const Part& part) {
  const auto derivative = [part](NodeContext& c) {
    if (NodeContext::recording()) return c.give(0, add_to_part(c.take_sum(0), part, c.cotangent()));
    c.write(0, [&](const Array& sum, bool fresh) {
      if (fresh) assign(sum, Scalar(0));
      accumulate(part.of(sum), array_of(part.op(), c.cotangent()), fresh);
    });
  };
  const auto again = [&](const Tensor& t) { return take_part(t, part); };
  return record(part.op(), part.of(array_of(part.op(), x)), {x}, {}, derivative,
                {.footprint = part.footprint(x), .linear = again, .picks = true});
}

std::size_t existing_dim(const char* op, const Tensor& x, std::int64_t dim) {
  if (array_of(op, x).rank() == 0) fail("{}: a scalar has no dimension {}", op, dim);
  return checked_dim(op, dim, x.shape());
}

/// Sizes that hold the elements of `whole`, with the −1 among them found.
Dims filled_sizes(const char* op, const Dims& whole, const Dims& shape) {
  Dims sizes = shape;
  const auto unknown =
      static_cast<std::size_t>(std::find(shape.begin(), shape.end(), -1) - shape.begin());
  if (unknown < sizes.size()) {
    sizes[unknown] = 1;
    const std::int64_t known = checked_count(op, sizes);
    if (known == 0) fail("{}: beside a size of 0, the -1 in {} could be anything", op, shape);
    sizes[unknown] = count(whole) / known;
  }
  if (checked_count(op, sizes) != count(whole)) {
    fail("{}: the {} elements of {} do not fill {}", op, count(whole), whole, shape);
  }
  return sizes;
}

}  // namespace

Tensor reshape(const Tensor& x, const Dims& shape) {
  return reshaped("reshape", x, filled_sizes("reshape", array_of("reshape", x).shape, shape));
}

Tensor flatten(const Tensor& x, std::int64_t first, std::int64_t last) {
  const Dims& shape = array_of("flatten", x).shape;
  const std::size_t from = checked_dim("flatten", first, shape);
  const std::size_t until = checked_dim("flatten", last, shape);
  if (from > until) fail("flatten: dimension {} comes after {} in {}", first, last, shape);
  Dims sizes = shape.empty() ? Dims{1} : shape;
  for (std::size_t i = from; i < until; ++i) {
    sizes[from] *= sizes[from + 1];
    sizes.erase(from + 1);
  }
  return reshaped("flatten", x, sizes);
}

Tensor unflatten(const Tensor& x, std::int64_t dim, const Dims& sizes) {
  const std::size_t along = existing_dim("unflatten", x, dim);
  if (sizes.empty()) fail("unflatten: there are no sizes");
  Dims shape = subshape(x.shape(), 0, along);
  for (const std::int64_t size : filled_sizes("unflatten", x.shape()[along], sizes)) {
    shape.push_back(size);
  }
  for (const std::int64_t size : subshape(x.shape(), along + 1, x.dim())) shape.push_back(size);
  return reshaped("unflatten", x, shape);
}

Tensor movedim(const Tensor& x, const Dims& source, const Dims& destination) {
  const Dims& shape = array_of("movedim", x).shape;
  if (source.size() != destination.size()) {
    fail("movedim: {} cannot move to {}", source, destination);
  }
  const DimSet moving = checked_dims("movedim", source, shape);
  const DimSet taken = checked_dims("movedim", destination, shape);
  if (source.empty() || shape.empty()) return x;
  Dims order = shape;
  for (std::size_t i = 0; i < source.size(); ++i) {
    order[checked_dim("movedim", destination[i], shape)] = source[i];
  }
  for (std::size_t place = 0, next = 0; place < shape.size(); ++place) {
    if (taken.has(place)) continue;
    while (moving.has(next)) ++next;
    order[place] = static_cast<std::int64_t>(next++);
  }
  return permute(x, order);
}

Tensor permute(const Tensor& x, const Dims& order) {
  const Array& array = array_of("permute", x);
  Dims forward = order;
  Dims inverse = array.shape;
  std::uint32_t seen = 0;
  for (std::size_t i = 0; i < order.size(); ++i) {
    forward[i] = static_cast<std::int64_t>(checked_dim("permute", order[i], array.shape));
    inverse[forward[i]] = static_cast<std::int64_t>(i);
    seen |= 1U << forward[i];
  }
  if (order.size() != array.rank() || seen + 1 != 1U << array.rank()) {
    fail("permute: {} does not name each dimension of {} once", order, array.shape);
  }
  return record("permute", array.permuted(forward), {x}, {},
                [inverse](NodeContext& c) { c.give(0, permute(c.cotangent(), inverse)); },
                {Footprint::permuted(forward), [&](const Tensor& t) { return permute(t, order); }});
}

Tensor transpose(const Tensor& x, std::int64_t a, std::int64_t b) {
  const Array& array = array_of("transpose", x);
  const std::size_t first = checked_dim("transpose", a, array.shape);
  const std::size_t second = checked_dim("transpose", b, array.shape);
  if (first == second) return x;
  return record("transpose", array.transposed(first, second), {x}, {},
                [a, b](NodeContext& c) { c.give(0, transpose(c.cotangent(), a, b)); },
                {Footprint::transposed(first, second, array.rank()),
                 [&](const Tensor& t) { return transpose(t, a, b); }});
}

Tensor expand(const Tensor& x, const Dims& shape) {
  const Array& array = array_of("expand", x);
  Dims sizes = shape;
  for (std::size_t i = 1; i <= std::min(array.rank(), sizes.size()); ++i) {
    if (sizes[sizes.size() - i] == -1) sizes[sizes.size() - i] = array.shape[array.rank() - i];
  }
  checked_count("expand", sizes);
  if (!broadcasts_to(array.shape, sizes)) {
    fail("expand: {} does not expand to {}; only a size of 1 can grow", array.shape, shape);
  }
  return sizes == array.shape ? x : passed_on("expand", array.expanded(sizes), x);
}

Tensor squeeze(const Tensor& x, const Dims& dims) {
  const Dims& shape = array_of("squeeze", x).shape;
  const DimSet chosen = checked_dims("squeeze", dims, shape);
  Dims sizes;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] != 1 || !chosen.has(i)) sizes.push_back(shape[i]);
  }
  return reshaped("squeeze", x, sizes);
}

Tensor unsqueeze(const Tensor& x, std::int64_t dim) {
  Dims sizes = array_of("unsqueeze", x).shape;
  sizes.insert(checked_new_dim("unsqueeze", dim, sizes), 1);
  return reshaped("unsqueeze", x, sizes);
}

Tensor slice(const Tensor& x, std::int64_t dim, std::int64_t start, std::int64_t end,
             std::int64_t step) {
  const std::size_t along = existing_dim("slice", x, dim);
  if (step < 1) fail("slice: the step is {}, and must be positive", step);
  const std::int64_t size = x.shape()[along];
  const auto place = [size](std::int64_t i) {
    return std::clamp<std::int64_t>(i < 0 ? i + size : i, 0, size);
  };
  const std::int64_t span = place(end) - place(start);
  return take_part(x, {along, place(start), span > 0 ? (span - 1) / step + 1 : 0, step, false});
}

Tensor select(const Tensor& x, std::int64_t dim, std::int64_t index) {
  const std::size_t along = existing_dim("select", x, dim);
  const std::int64_t size = x.shape()[along];
  if (index < -size || index >= size) {
    fail("select: index {} is out of range for dimension {} of {}", index, dim, x.shape());
  }
  return take_part(x, {along, index < 0 ? index + size : index, 1, 1, true});
}

Tensor clone(const Tensor& x) {
  const Array& array = array_of("clone", x);
  return passed_on("clone", copied(array, array.dtype()), x);
}

Tensor contiguous(const Tensor& x) { return array_of("contiguous", x).dense() ? x : clone(x); }

Tensor to(const Tensor& x, DType dtype) {
  const Array& array = array_of("to", x);
  return array.dtype() == dtype ? x : passed_on("to", copied(array, dtype), x);
}

Tensor to(const Tensor& x, Device device) {
  const Array& array = array_of("to", x);
  if (array.device() == device) return x;
  return record("to", moved(array, device), {x}, {},
                [](NodeContext& c) { c.give(0, to(c.cotangent(), c.input(0).device)); },
                {Footprint::regrouped(), [&](const Tensor& t) { return to(t, device); }});
}

}  // namespace shardgrad
