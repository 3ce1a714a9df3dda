#include "shardgrad/autograd/ops/trigonometry.h"

#include <cmath>

#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/compare.h"
#include "shardgrad/autograd/ops/create.h"
#include "shardgrad/autograd/ops/parts/pointwise.h"

namespace shardgrad {

using namespace detail;
using namespace detail::functors;

namespace {

/// 1 − x², whose value does not cancel near 1, nor its derivative near 0.
Tensor one_less_square(const Tensor& x) {
  const Tensor value = (1 - x.detach()) * (1 + x.detach());
  return record(
      "asin", array_of("asin", value), {x}, {x},
      [](NodeContext& c) { c.give(0, -2 * c.cotangent() * c.saved(0)); }, kElementwise);
}

/// √(a² + b²), but infinite at the origin, so that whatever it divides is 0 there.
Tensor radius(const Operand& a, const Operand& b) {
  const Array r = pointwise<Hypot>("atan2", {a, b});
  map<Where>("atan2", r, {r, r, Scalar(INFINITY)});
  return record(
      "atan2", r, {a, b}, {a, b, kResult},
      [](NodeContext& c) {
        c.give(0, [&] { return c.cotangent() * (c.operand(0) / c.saved(2)); });
        c.give(1, [&] { return c.cotangent() * (c.operand(1) / c.saved(2)); });
      },
      kElementwise);
}

Tensor angle(const char* op, const Operand& y, const Operand& x) {
  return record(
      op, pointwise<Atan2>(op, {y, x}), {y, x}, {y, x},
      [](NodeContext& c) {
        const Tensor r = radius(c.operand(0), c.operand(1));
        // At an infinite coordinate the slope is 0, and not ∞ / ∞.
        const auto over_square = [&](const Operand& side) {
          return where(r == INFINITY, zeros_like(r), side) / r / r;
        };
        c.give(0, [&] { return c.cotangent() * over_square(c.operand(1)); });
        c.give(1, [&] { return -c.cotangent() * over_square(c.operand(0)); });
      },
      kElementwise);
}

}  // namespace

Tensor tan(const Tensor& x) {
  return from_result<Tan>("tan", x,
                          [](const Tensor& g, const Tensor& y) { return g * (1 + square(y)); });
}

Tensor asin(const Tensor& x) {
  return from_input<Asin>(
      "asin", x, [](const Tensor& g, const Tensor& v) { return g * rsqrt(one_less_square(v)); });
}

Tensor acos(const Tensor& x) {
  return from_input<Acos>(
      "acos", x, [](const Tensor& g, const Tensor& v) { return -g * rsqrt(one_less_square(v)); });
}

Tensor atan(const Tensor& x) {
  return in_float32("atan", x, [](const Tensor& v) { return angle("atan", v, 1); });
}

Tensor atan2(const Operand& y, const Operand& x) { return angle("atan2", y, x); }

Tensor sinh(const Tensor& x) {
  return from_input<Sinh>("sinh", x, [](const Tensor& g, const Tensor& v) { return g * cosh(v); });
}

Tensor cosh(const Tensor& x) {
  return from_input<Cosh>("cosh", x, [](const Tensor& g, const Tensor& v) { return g * sinh(v); });
}

Tensor atanh(const Tensor& x) {
  return in_float32("atanh", x, [](const Tensor& v) {
    const Tensor y = (log1p(v.detach()) - log1p(0.0 - v.detach())) / 2;
    return record(
        "atanh", array_of("atanh", y), {v}, {v},
        [](NodeContext& c) { c.give(0, c.cotangent() / one_less_square(c.saved(0))); },
        kElementwise);
  });
}

}  // namespace shardgrad
