#include "shardgrad/autograd/ops/vectors.h"

#include <algorithm>

#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/compare.h"
#include "shardgrad/autograd/ops/parts/pointwise.h"
#include "shardgrad/autograd/ops/rearrange.h"
#include "shardgrad/autograd/ops/reduce.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/autograd/recompute/tiling.h"
#include "shardgrad/kernels/interface/backend.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

namespace {

/// The type of a result that was computed from widened operands.
DType narrowed(const Tensor& result, const Tensor& a, const Tensor& b) {
  return promote(a.dtype(), b.dtype()) == DType::BFloat16 ? DType::BFloat16 : result.dtype();
}

Tensor unit_vectors(const char* op, const Tensor& x, const NormalizeOptions& options) {
  checked_dim(op, options.dim, floating_array_of(op, x).shape);
  if (!(options.p >= 0 && options.eps >= 0)) {
    fail("{}: p is {} and eps {}, and neither can be negative", op, options.p, options.eps);
  }
  const Tensor wide = widened(op, x);
  return wide / clamp(norm(wide, options.p, options.dim, true), options.eps);
}

/// The distances between [batch, m, 1, width] and [batch, 1, n, width].
Tensor distances(const Tensor& a, const Tensor& b, double p) {
  const Dims shape{a.size(0), a.size(1), b.size(2)};
  const std::int64_t pairs =
      traits(a.device()).tile_elements / std::max<std::int64_t>(a.size(3), 1);
  const auto cut = [shape, pairs](std::size_t /*order*/,
                                  FunctionRef<void(const Tiling::Tile&)> visit) {
    if (count(shape) == 0) return;
    Tiling::cut_evenly(shape[0], pairs / (shape[1] * shape[2]), [&](const Tiling::Tile& batch) {
      Tiling::cut_evenly(shape[1], pairs / shape[2], [&](const Tiling::Tile& rows) {
        Tiling::cut_evenly(shape[2], pairs, [&](const Tiling::Tile& columns) {
          visit({batch[0], rows[0], columns[0]});
        });
      });
    });
  };
  const auto part = [p](const Tiling::Tile& /*tile*/, const std::vector<Tensor>& windows) {
    return norm(windows[0] - windows[1], p, -1);
  };
  constexpr std::int64_t uncut = Tiling::kUncut;
  const Tiling tiling("cdist", {{0, 1, uncut, uncut}, {0, uncut, 2, uncut}}, {0, 1, 2}, cut, part);
  const Array out = Array::empty("cdist", shape, a.dtype(), a.device());
  assign(out, Scalar(0));
  tiling.add_to(out, {}, {a, b});
  return tiling.record({a, b}, {out})[0];
}

}  // namespace

Tensor outer(const Tensor& a, const Tensor& b) {
  const Dims& columns = array_of("outer", b).shape;
  if (array_of("outer", a).rank() != 1 || columns.size() != 1) {
    fail("outer: {} and {} are not both vectors", a.shape(), columns);
  }
  return unsqueeze(a, 1) * b;
}

Tensor cross(const Tensor& a, const Tensor& b, std::int64_t dim) {
  const Tensor u = widened("cross", a);
  const Tensor v = widened("cross", b);
  const std::size_t along = checked_dim("cross", dim, a.shape());
  if (a.dim() == 0 || a.dim() != b.dim() || a.shape()[along] != 3 || b.shape()[along] != 3) {
    fail("cross: {} and {} need as many dimensions, and a size of 3 in dimension {}", a.shape(),
         b.shape(), dim);
  }
  broadcast_shapes("cross", a.shape(), b.shape());
  const Tensor y = roll(u * roll(v, -1, dim) - roll(u, -1, dim) * v, -1, dim);
  return to(y, narrowed(y, a, b));
}

Tensor cdist(const Tensor& a, const Tensor& b, double p) {
  constexpr const char* op = "cdist";
  if (floating_array_of(op, a).dtype() != floating_array_of(op, b).dtype()) {
    fail("{}: its operands are {} and {}; convert one with to(dtype)", op, a.dtype(), b.dtype());
  }
  if (a.dim() < 2 || b.dim() < 2 || a.size(-1) != b.size(-1)) {
    fail("{}: {} and {} are not both [..., rows, width] of one width", op, a.shape(), b.shape());
  }
  if (!(p >= 0)) fail("{}: p is {}, and must be from 0 to infinity", op, p);
  const Dims batch = broadcast_shapes(op, subshape(a.shape(), 0, a.dim() - 2),
                                      subshape(b.shape(), 0, b.dim() - 2));
  const auto with_sides = [&](std::int64_t rows, std::int64_t columns) {
    Dims shape = batch;
    shape.push_back(rows);
    shape.push_back(columns);
    return shape;
  };
  const auto matrices = [&](const Tensor& x) {
    return reshape(expand(widened(op, x), with_sides(x.size(-2), x.size(-1))),
                   {count(batch), x.size(-2), x.size(-1)});
  };
  const Tensor left = unsqueeze(matrices(a), 2);
  const Tensor y = distances(left, unsqueeze(matrices(b), 1), p);
  return to(reshape(y, with_sides(a.size(-2), b.size(-2))), a.dtype());
}

Tensor normalize(const Tensor& x, NormalizeOptions options) {
  const Tensor y = unit_vectors("normalize", x, options);
  return to(y, x.dtype());
}

Tensor cosine_similarity(const Tensor& a, const Tensor& b, CosineSimilarityOptions options) {
  constexpr const char* op = "cosine_similarity";
  const Dims shape =
      broadcast_shapes(op, floating_array_of(op, a).shape, floating_array_of(op, b).shape);
  const NormalizeOptions unit{2, options.dim, options.eps};
  const Tensor left = unit_vectors(op, expand(widened(op, a), shape), unit);
  const Tensor y = sum(left * unit_vectors(op, expand(widened(op, b), shape), unit), options.dim);
  return to(y, narrowed(y, a, b));
}

}  // namespace shardgrad
