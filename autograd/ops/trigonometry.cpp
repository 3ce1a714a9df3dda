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
  return record("asin", array_of("asin", value), {x}, {x},
                [](Step& s) { s.give(0, -2 * s.cotangent() * s.saved(0)); });
}

/// √(a² + b²), but infinite at the origin, so that whatever it divides is 0 there.
Tensor radius(const Operand& a, const Operand& b) {
  const Array r = pointwise<Hypot>("atan2", {a, b});
  map<Where>("atan2", r, {r, r, Scalar(INFINITY)});
  return record("atan2", r, {a, b}, {a, b, kResult}, [](Step& s) {
    s.give(0, [&] { return s.cotangent() * (s.operand(0) / s.saved(2)); });
    s.give(1, [&] { return s.cotangent() * (s.operand(1) / s.saved(2)); });
  });
}

Tensor angle(const char* op, const Operand& y, const Operand& x) {
  return record(op, pointwise<Atan2>(op, {y, x}), {y, x}, {y, x}, [](Step& s) {
    const Tensor r = radius(s.operand(0), s.operand(1));
    // At an infinite coordinate the slope is 0, and not ∞ / ∞.
    const auto over_square = [&](const Operand& side) {
      return where(r == INFINITY, zeros_like(r), side) / r / r;
    };
    s.give(0, [&] { return s.cotangent() * over_square(s.operand(1)); });
    s.give(1, [&] { return -s.cotangent() * over_square(s.operand(0)); });
  });
}

}  // namespace

Tensor no_adl::tan(const Tensor& x) {
  return from_result<Tan>("tan", x,
                          [](const Tensor& g, const Tensor& y) { return g * (1 + square(y)); });
}

Tensor no_adl::asin(const Tensor& x) {
  return from_input<Asin>(
      "asin", x, [](const Tensor& g, const Tensor& v) { return g * rsqrt(one_less_square(v)); });
}

Tensor no_adl::acos(const Tensor& x) {
  return from_input<Acos>(
      "acos", x, [](const Tensor& g, const Tensor& v) { return -g * rsqrt(one_less_square(v)); });
}

Tensor no_adl::atan(const Tensor& x) {
  return in_float32("atan", x, [](const Tensor& v) { return angle("atan", v, 1); });
}

Tensor no_adl::atan2(const Operand& y, const Operand& x) { return angle("atan2", y, x); }

Tensor no_adl::sinh(const Tensor& x) {
  return from_input<Sinh>("sinh", x, [](const Tensor& g, const Tensor& v) { return g * cosh(v); });
}

Tensor no_adl::cosh(const Tensor& x) {
  return from_input<Cosh>("cosh", x, [](const Tensor& g, const Tensor& v) { return g * sinh(v); });
}

}  // namespace shardgrad
