#include "shardgrad/autograd/ops/border.h"

#include <algorithm>

#include "shardgrad/autograd/engine/record.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/compare.h"
#include "shardgrad/autograd/ops/create.h"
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
  return record("pad", std::move(out), {x}, {},
                [margins](Step& s) { s.give(0, framed(s.cotangent(), margins.reversed(), 0)); });
}

/// column − row, for each element of the matrices of x.
Tensor diagonals(const char* op, const Tensor& x) {
  if (array_of(op, x).rank() < 2) fail("{}: {} has no matrices", op, x.shape());
  const TensorOptions here{.device = x.device()};
  return arange(x.size(-1), here) - arange(x.size(-2), here).unsqueeze(1);
}

}  // namespace

Tensor pad(const Tensor& x, const std::vector<std::int64_t>& widths, Scalar value) {
  const Dims& shape = array_of("pad", x).shape;
  if (widths.size() % 2 != 0 || widths.size() > 2 * shape.size()) {
    fail("pad: {} widths are not pairs for the last dimensions of {}", widths.size(), shape);
  }
  constexpr std::int64_t widest = std::int64_t{1} << 60;
  Margins margins;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    const std::size_t pair = 2 * (shape.size() - 1 - i);
    const std::int64_t before = pair < widths.size() ? widths[pair] : 0;
    const std::int64_t after = pair < widths.size() ? widths[pair + 1] : 0;
    if (std::max(before, after) > widest || std::min(before, after) < -shape[i] ||
        (before < 0 && before + after < -shape[i])) {
      fail("pad: widths of {} and {} do not fit dimension {} of {}", before, after, i, shape);
    }
    margins.before.push_back(before);
    margins.after.push_back(after);
  }
  return framed(x, margins, value);
}

// `false` is the zero that promotes no type.
Tensor tril(const Tensor& x, std::int64_t diagonal) {
  return where(diagonals("tril", x) <= diagonal, x, false);
}

Tensor triu(const Tensor& x, std::int64_t diagonal) {
  return where(diagonals("triu", x) >= diagonal, x, false);
}

}  // namespace shardgrad
