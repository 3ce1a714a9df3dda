#include "shardgrad/autograd/ops/index.h"

#include "shardgrad/autograd/engine/record.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/compare.h"
#include "shardgrad/autograd/ops/create.h"
#include "shardgrad/autograd/ops/join.h"
#include "shardgrad/autograd/ops/parts/picking.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/kernels/calls/launch.h"
#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/runtime/ranks/progress.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

namespace {

constexpr const char* kEmbedding = "embedding";

/// The indices as a kernel takes them. Where they were expanded, as for the features of a graph's
/// edges, they pick whole runs.
struct Indices {
  Indices(const Picking& picking, const Array& table, const Array& index)
      : array(index), call{picking.op, axis_of(table.shape, picking.dim), index.size(), {}} {
    if (picking.per_element && index.rank() > 0) {
      const Axis distinct = axis_of(index.unexpanded().shape, picking.dim);
      call.count = index.shape[picking.dim];
      call.per_element = distinct.inner > 1;
      call.per_outer = call.per_element || distinct.outer > 1;
      for (std::size_t dim = 0; dim < index.rank(); ++dim) {
        const bool differs =
            dim < picking.dim ? call.per_outer : dim == picking.dim || call.per_element;
        if (!differs) array = array.sliced(dim, 0, 1);
      }
    }
    array = densified(array);
  }

  IndexCall at(Span indices) const {
    IndexCall pinned = call;
    pinned.indices = indices;
    return pinned;
  }

  Array array;
  IndexCall call;
};

/// Adds `source` to `out`, which has the elements of x. It and `take` are each other's derivative.
Tensor put(const Picking& picking, const Tensor& x, Array out, const Tensor& index,
           const Tensor& source);

Tensor take(const Picking& picking, const Tensor& x, const Tensor& index, const Dims& shape) {
  const char* op = picking.op;
  const Array table = densified(array_of(op, x));

  Array out = Array::empty(op, shape, table.dtype(), table.device());
  if (out.size() > 0) {
    const Indices indices(picking, table, array_of(op, index));
    const Pins pins(op, {reading(indices.array), reading(table), writing(out)});
    const Computing computing("kernel", op);
    backend(out.device())
        .take(pins.stream(), indices.at({pins[0], DType::Int64}), {pins[1], table.dtype()},
              {pins[2], table.dtype()});
  }
  const auto derivative = [picking](NodeContext& c) {
    if (NodeContext::recording()) {
      const Tensor sum = c.take_sum(0);
      return c.give(0, put(picking, sum, array_of(picking.op, sum), c.saved(0), c.cotangent()));
    }
    c.write(0, [&](const Array& sum, bool fresh) {
      if (fresh) assign(sum, Scalar(0));
      join_picked(picking, Joining::Add, sum, array_of(picking.op, c.saved(0)),
                  array_of(picking.op, c.cotangent()));
    });
  };
  // Rows of a parameter are an embedding, whatever the op is called.
  const bool embeds = picking.dim == 0 && !picking.per_element && (x.is_leaf() || op == kEmbedding);
  const Footprint footprint = embeds ? Footprint::leading(index.dim()).with_weights({0}, {})
                                     : Footprint::along(picking.dim, shape.size()).moving();
  const auto again = [&](const Tensor& t) { return take(picking, t, index, shape); };
  return record(op, std::move(out), {x}, {index}, derivative,
                {.footprint = footprint, .linear = again, .picks = true});
}

Tensor put(const Picking& picking, const Tensor& x, Array out, const Tensor& index,
           const Tensor& source) {
  const char* op = picking.op;
  join_picked(picking, Joining::Add, out, array_of(op, index), array_of(op, source));
  return record(
      op, std::move(out), {x, source}, {{index, for_input(1)}},
      [picking](NodeContext& c) {
        c.give(0, c.cotangent());
        c.give(1, [&] { return take(picking, c.cotangent(), c.saved(0), c.input(1).shape); });
      },
      {x.dim() == source.dim() ? Footprint::along(picking.dim, x.dim()).moving() : Footprint()});
}

const Dims& index_shape(const char* op, const Tensor& index) {
  if (array_of(op, index).dtype() != DType::Int64) {
    fail("{}: indices are int64, not {}; convert them with to(dtype)", op, index.dtype());
  }
  return index.shape();
}

/// The shape of x with the slices that `index` names.
Dims selected_shape(const Picking& picking, const Tensor& x, const Tensor& index) {
  Dims shape = x.shape();
  if (index_shape(picking.op, index).size() > 1 || (shape.empty() && index.numel() != 1)) {
    fail("{}: indices of shape {} are not a vector for {}", picking.op, index.shape(), shape);
  }
  if (!shape.empty()) shape[picking.dim] = index.numel();
  return shape;
}

Picking picking_of(const char* op, const Tensor& x, std::int64_t dim, bool per_element) {
  return {op, checked_dim(op, dim, array_of(op, x).shape), per_element};
}

/// The corner of x that `shape` covers, leaving dimension `whole` as it is.
Tensor corner(const char* op, Tensor x, const Dims& shape, std::size_t whole) {
  const Dims sizes = array_of(op, x).shape;
  if (sizes.size() != shape.size()) {
    fail("{}: indices of {} and a tensor of {} differ in their dimensions", op, shape, sizes);
  }
  for (std::size_t i = 0; i < shape.size(); ++i) {
    if (i == whole || shape[i] == sizes[i]) continue;
    if (shape[i] > sizes[i]) {
      fail("{}: indices of {} overhang {} in dimension {}", op, shape, sizes, i);
    }
    x = slice(x, static_cast<std::int64_t>(i), 0, shape[i]);
  }
  return x;
}

void check_source(const char* op, const Tensor& x, const Tensor& source) {
  if (array_of(op, source).dtype() != x.dtype()) {
    fail("{}: {} cannot go into {}; convert it with to(dtype)", op, source.dtype(), x.dtype());
  }
}

Tensor with_corner(const Picking& picking, const Tensor& x, const Dims& covered,
                   FunctionRef<Tensor(const Tensor&)> work) {
  for (std::size_t i = 0; i < x.shape().size(); ++i) {
    if (i == picking.dim || covered[i] == x.shape()[i]) continue;
    const auto dim = static_cast<std::int64_t>(i);
    return cat({with_corner(picking, slice(x, dim, 0, covered[i]), covered, work),
                slice(x, dim, covered[i])},
               dim);
  }
  return work(x);
}

}  // namespace

void detail::join_picked(const Picking& picking, Joining joining, const Array& table,
                         const Array& index, const Array& picked) {
  if (picked.size() == 0) return;
  if (table.size() == 0) fail("{}: no index is in range for the shape {}", picking.op, table.shape);
  // Entries are updated in place, which a bfloat16 operand cannot be.
  const Array entries = densified(table, compute_dtype(table.dtype()));
  const Array wide = densified(picked, entries.dtype());
  const Indices indices(picking, table, index);
  launch(picking.op, {reading(indices.array), reading(wide), writing(entries)},
         [&](const Launch& k) { k.backend.put(k.stream, indices.at(k[0]), joining, k[1], k[2]); });
  if (entries.storage != table.storage) assign(table, entries);
}

Tensor detail::scatter_with(const Picking& picking, const Tensor& x, const Tensor& index,
                            const Tensor& source,
                            FunctionRef<Tensor(const Tensor&, const Tensor&)> work) {
  const Dims& shape = index_shape(picking.op, index);
  check_source(picking.op, x, source);
  corner(picking.op, x.detach(), shape, picking.dim);
  const Tensor part = corner(picking.op, source, shape, Dims::kCapacity);
  return with_corner(picking, x, shape, [&](const Tensor& table) { return work(table, part); });
}

Tensor index_select(const Tensor& x, std::int64_t dim, const Tensor& index) {
  const Picking picking = picking_of("index_select", x, dim, false);
  return take(picking, x, index, selected_shape(picking, x, index));
}

Tensor index_add(const Tensor& x, std::int64_t dim, const Tensor& index, const Tensor& source) {
  const Picking picking = picking_of("index_add", x, dim, false);
  check_source("index_add", x, source);
  const Dims expected = selected_shape(picking, x, index);
  if (source.shape() != expected) {
    fail("index_add: the source has shape {}, where {} indices into {} need {}", source.shape(),
         index.numel(), x.shape(), expected);
  }
  return put(picking, x, copied(array_of(picking.op, x), x.dtype()), index, source);
}

Tensor gather(const Tensor& x, std::int64_t dim, const Tensor& index) {
  const Picking picking = picking_of("gather", x, dim, true);
  const Dims& shape = index_shape("gather", index);
  return take(picking, corner("gather", x, shape, picking.dim), index, shape);
}

Tensor scatter_add(const Tensor& x, std::int64_t dim, const Tensor& index, const Tensor& source) {
  const Picking picking = picking_of("scatter_add", x, dim, true);
  return scatter_with(picking, x, index, source, [&](const Tensor& table, const Tensor& part) {
    return put(picking, table, copied(array_of(picking.op, table), x.dtype()), index, part);
  });
}

Tensor take_along_dim(const Tensor& x, const Tensor& index, std::optional<std::int64_t> dim) {
  constexpr const char* op = "take_along_dim";
  Dims table = array_of(op, x).shape, picked = index_shape(op, index);
  if (!dim) return take_along_dim(flatten(x), flatten(index), 0);
  const Picking picking = picking_of(op, x, *dim, true);
  if (table.size() != picked.size()) {
    fail("{}: indices of {} and a tensor of {} differ in their dimensions", op, picked, table);
  }
  for (std::size_t i = 0; i < table.size(); ++i) {
    if (i != picking.dim) table[i] = picked[i] = broadcast_shapes(op, table[i], picked[i])[0];
  }
  const std::int64_t size = axis_of(table, picking.dim).length;
  const Tensor places = where(logical_and(index < 0, index >= -size), index + size, index);
  return take(picking, expand(x, table), expand(places, picked), picked);
}

Tensor embedding(const Tensor& index, const Tensor& weight) {
  if (array_of("embedding", weight).rank() != 2) {
    fail("embedding: the weight has shape {}, not [rows, width]", weight.shape());
  }
  Dims shape = index_shape("embedding", index);
  shape.push_back(weight.size(1));
  return take({kEmbedding, 0, false}, weight, index, shape);
}

Tensor one_hot(const Tensor& index, std::optional<std::int64_t> num_classes) {
  checked_new_dim("one_hot", -1, index_shape("one_hot", index));
  if (index.numel() > 0) {
    const auto lowest = index.amin().item<std::int64_t>();
    const auto highest = index.amax().item<std::int64_t>();
    if (!num_classes) num_classes = std::clamp<std::int64_t>(highest, -1, INT64_MAX - 1) + 1;
    if (lowest < 0 || highest >= *num_classes) {
      fail("one_hot: index {} is out of range for {} classes", lowest < 0 ? lowest : highest,
           *num_classes);
    }
  }
  if (!num_classes) fail("one_hot: there are no indices to count the classes by; give num_classes");
  Dims shape = index.shape();
  shape.push_back(*num_classes);
  checked_count("one_hot", shape);
  return to(unsqueeze(index, -1) == arange(*num_classes, {.device = index.device()}), DType::Int64);
}

}  // namespace shardgrad
