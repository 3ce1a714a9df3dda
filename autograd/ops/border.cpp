#include "shardgrad/autograd/ops/border.h"

#include <algorithm>

#include "shardgrad/autograd/engine/record.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/compare.h"
#include "shardgrad/autograd/ops/create.h"
#include "shardgrad/autograd/ops/join.h"
#include "shardgrad/autograd/ops/rearrange.h"
#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

namespace {

/// The widths before and after each dimension.
struct Margins {
  Dims before, after;

  Margins reversed() const {
    Margins other = *this;
    for (std::size_t i = 0; i < before.size(); ++i) {
      other.before[i] = -before[i];
      other.after[i] = -after[i];
    }
    return other;
  }

  /// The part of a padded array that is no margin.
  Array inside(Array array) const {
    for (std::size_t i = 0; i < before.size(); ++i) {
      const auto start = std::max<std::int64_t>(before[i], 0);
      array = array.sliced(i, start, array.shape[i] - start - std::max<std::int64_t>(after[i], 0));
    }
    return array;
  }
};

/// Padding and cropping are each other's derivative.
Tensor framed(const Tensor& x, const Margins& margins, Scalar value) {
  const Array& array = array_of("pad", x);
  Dims shape = array.shape;
  for (std::size_t i = 0; i < shape.size(); ++i) shape[i] += margins.before[i] + margins.after[i];
  Array out = Array::empty("pad", shape, array.dtype(), array.device());
  assign(out, value);
  assign(margins.inside(out), margins.reversed().inside(array));
  DimSet padded;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    if (margins.before[i] != 0 || margins.after[i] != 0) padded.bits |= 1U << i;
  }
  return record(
      "pad", std::move(out), {x}, {},
      [margins](NodeContext& c) { c.give(0, framed(c.cotangent(), margins.reversed(), 0)); },
      {Footprint::along(padded, shape.size()).moving(),
       [&](const Tensor& t) { return framed(t, margins, 0); }});
}

/// column − row, for each element of the matrices of x.
Tensor diagonals(const char* op, const Tensor& x) {
  if (array_of(op, x).rank() < 2) fail("{}: {} has no matrices", op, x.shape());
  const TensorOptions here{.device = x.device()};
  return arange(x.size(-1), here) - arange(x.size(-2), here).unsqueeze(1);
}

Margins margins_of(const char* op, const Tensor& x, const std::vector<std::int64_t>& widths) {
  const Dims& shape = array_of(op, x).shape;
  if (widths.size() % 2 != 0 || widths.size() > 2 * shape.size()) {
    fail("{}: {} widths are not pairs for the last dimensions of {}", op, widths.size(), shape);
  }
  constexpr std::int64_t widest = std::int64_t{1} << 60;
  Margins margins;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    const std::size_t pair = 2 * (shape.size() - 1 - i);
    const std::int64_t before = pair < widths.size() ? widths[pair] : 0;
    const std::int64_t after = pair < widths.size() ? widths[pair + 1] : 0;
    if (std::max(before, after) > widest || std::min(before, after) < -shape[i] ||
        (before < 0 && before + after < -shape[i])) {
      fail("{}: widths of {} and {} do not fit dimension {} of {}", op, before, after, i, shape);
    }
    margins.before.push_back(before);
    margins.after.push_back(after);
  }
  return margins;
}

/// A way to fill a margin from the tensor itself.
struct Filling {
  const char* op;
  /// The least size from which a margin of this width can be filled.
  std::int64_t (*needs)(std::int64_t width);
  /// The margin along a dimension, at its start or at its end.
  Tensor (*margin)(const Tensor& x, std::int64_t dim, std::int64_t width, bool at_start);
  /// Whether it is filled from what is left after a negative width at the other end.
  bool crops_first = false;

  Tensor operator()(const Tensor& x, const std::vector<std::int64_t>& widths) const {
    const Margins margins = margins_of(op, x, widths);
    Tensor y = x;
    for (std::int64_t dim = 0; dim < x.dim(); ++dim) {
      const std::int64_t before = margins.before[dim];
      const std::int64_t after = margins.after[dim];
      if (before == 0 && after == 0) continue;
      const Tensor inside = y.slice(dim, std::max<std::int64_t>(-before, 0),
                                    x.size(dim) + std::min<std::int64_t>(after, 0));
      const Tensor& source = crops_first ? inside : y;
      if (const std::int64_t width = std::max(before, after);
          width > 0 && source.size(dim) < needs(width)) {
        fail("{}: a width of {} needs a size of {} or more in dimension {} of {}", op, width,
             needs(width), dim, x.shape());
      }
      std::vector parts{inside};
      if (before > 0) parts.insert(parts.begin(), margin(source, dim, before, true));
      if (after > 0) parts.push_back(margin(source, dim, after, false));
      y = cat(parts, dim);
    }
    return y.is_same(x) ? x.clone() : y;
  }
};

}  // namespace

Tensor pad(const Tensor& x, const std::vector<std::int64_t>& widths, Scalar value) {
  return framed(x, margins_of("pad", x, widths), value);
}

Tensor reflection_pad(const Tensor& x, const std::vector<std::int64_t>& widths) {
  const auto margin = [](const Tensor& from, std::int64_t dim, std::int64_t width, bool at_start) {
    return flip(at_start ? from.slice(dim, 1, width + 1) : from.slice(dim, -width - 1, -1), dim);
  };
  return Filling{"reflection_pad", [](std::int64_t width) { return width + 1; }, margin}(x, widths);
}

Tensor replication_pad(const Tensor& x, const std::vector<std::int64_t>& widths) {
  const auto margin = [](const Tensor& from, std::int64_t dim, std::int64_t width, bool at_start) {
    Dims shape = from.shape();
    shape[dim] = width;
    return (at_start ? from.slice(dim, 0, 1) : from.slice(dim, -1)).expand(shape);
  };
  return Filling{"replication_pad", [](std::int64_t) { return std::int64_t{1}; }, margin}(x,
                                                                                          widths);
}

Tensor circular_pad(const Tensor& x, const std::vector<std::int64_t>& widths) {
  const auto margin = [](const Tensor& from, std::int64_t dim, std::int64_t width, bool at_start) {
    return at_start ? from.slice(dim, -width) : from.slice(dim, 0, width);
  };
  return Filling{"circular_pad", [](std::int64_t width) { return width; }, margin, true}(x, widths);
}

// `false` is the zero that promotes no type.
Tensor tril(const Tensor& x, std::int64_t diagonal) {
  return where(diagonals("tril", x) <= diagonal, x, false);
}

Tensor triu(const Tensor& x, std::int64_t diagonal) {
  return where(diagonals("triu", x) >= diagonal, x, false);
}

}  // namespace shardgrad
