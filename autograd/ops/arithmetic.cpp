#include "shardgrad/autograd/ops/arithmetic.h"

#include <cmath>
#include <numbers>

#include "shardgrad/autograd/ops/activation.h"
#include "shardgrad/autograd/ops/compare.h"
#include "shardgrad/autograd/ops/parts/pointwise.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;
using namespace detail::functors;

namespace {

Array signed_result(const char* op, Array result) {
  if (result.dtype() == DType::Bool) fail("{}: bools have no sign; use the logical ops", op);
  return result;
}

// A power's derivatives are all of the form k xᵖ. The coefficient stays inside that op: in the
// cotangent it could overflow, and make a NaN of a power of 0.

Array monomial(double k, const Tensor& x, double p) {
  if (p == 1) return pointwise<Mul>("pow", {x, Operand(k)});
  if (p == 2) {
    Array squares = pointwise<Mul>("pow", {x, x});
    if (k != 1) map<Mul>("pow", squares, {squares, Scalar(k)});
    return squares;
  }
  const Array& base = array_of("pow", x);
  Array y = Array::empty("pow", base.shape, base.dtype(), base.device());
  // Beyond 2²⁴, float32 cannot tell an odd exponent from an even one.
  const bool huge = std::abs(p) > 0x1p24 || std::abs(k) > 0x1p24;
  // A small coefficient can bring back a power that would overflow.
  const bool steep = p < -1 && std::abs(k) < 1;
  map<Monomial>("pow", y, {Scalar(k), base, Scalar(p)}, huge || steep ? DType::Float64 : y.dtype());
  return y;
}

/// Records k xᵖ. Its derivatives end at p = 0, and so never divide by x.
Tensor power_of_number(Array value, double k, const Tensor& x, double p) {
  return record(
      "pow", std::move(value), {x}, {x},
      [k, p](NodeContext& c) {
        const Tensor base = c.saved(0);
        if (p == 0) return c.give(0, flat_slope(base));
        c.give(0,
               c.cotangent() * power_of_number(monomial(k * p, base, p - 1), k * p, base, p - 1));
      },
      kElementwise);
}

/// Records k xʸ. Where one factor of a derivative is 0 and another infinite, the base steps aside.
Tensor power_of_tensor(Array value, const Operand& k, const Operand& x, const Operand& y) {
  return record(
      "pow", std::move(value), {x, y, k}, {x, y, {k, for_input(0)}, {kResult, for_input(1)}},
      [](NodeContext& c) {
        const Tensor& g = c.cotangent();
        const Tensor power = c.saved(1);
        c.give(0, [&] {
          const Tensor base = where(logical_and(c.saved(0) == 0, power == 0), 1, c.saved(0));
          const Tensor wide = to(power, DType::Float64);  // in which `wide - 1` is exact
          const Tensor factor = c.operand(2) * wide;
          const Tensor lower = wide - 1;
          // A tiny exponent can bring back a power that would overflow float32.
          Array slope = Array::empty("pow", g.shape(), g.dtype(), g.device());
          map<Monomial>("pow", slope,
                        {array_of("pow", factor), array_of("pow", base), array_of("pow", lower)},
                        DType::Float64);
          return g * power_of_tensor(std::move(slope), factor, base, lower);
        });
        c.give(1, [&] {
          // Multiplying by ones turns a number into a tensor of the cotangent's type.
          const Tensor base = c.operand(0) * wrap(filled(g.shape(), 1, g.dtype(), g.device()));
          return g * c.saved(3) * log(where(logical_and(base == 0, power >= 0), 1, base));
        });
        c.give(2, [&] { return g * pow(c.saved(0), power); });
      },
      kElementwise);
}

}  // namespace

Tensor operator+(const Operand& a, const Operand& b) {
  return record(
      "add", pointwise<Add>("add", {a, b}), {a, b}, {},
      [](NodeContext& c) {
        c.give(0, c.cotangent());
        c.give(1, c.cotangent());
      },
      kElementwise);
}

Tensor operator-(const Operand& a, const Operand& b) {
  return record(
      "sub", signed_result("sub", pointwise<Sub>("sub", {a, b})), {a, b}, {},
      [](NodeContext& c) {
        c.give(0, c.cotangent());
        c.give(1, [&] { return -c.cotangent(); });
      },
      kElementwise);
}

Tensor operator*(const Operand& a, const Operand& b) {
  return record(
      "mul", pointwise<Mul>("mul", {a, b}), {a, b}, {{a, for_input(1)}, {b, for_input(0)}},
      [](NodeContext& c) {
        c.give(0, [&] { return c.cotangent() * c.operand(1); });
        c.give(1, [&] { return c.cotangent() * c.operand(0); });
      },
      kElementwise);
}

Tensor operator/(const Operand& a, const Operand& b) {
  return record(
      "div", pointwise<Div>("div", {a, b}), {a, b}, {b, {kResult, for_input(1)}},
      [](NodeContext& c) {
        const Tensor scaled = c.cotangent() / c.operand(0);
        c.give(0, scaled);
        c.give(1, [&] { return -scaled * c.saved(1); });
      },
      kElementwise);
}

Tensor operator-(const Tensor& x) {
  return record(
      "neg", signed_result("neg", pointwise<Neg>("neg", {x})), {x}, {},
      [](NodeContext& c) { c.give(0, -c.cotangent()); }, kElementwise);
}

Tensor pow(const Operand& x, const Operand& y) {
  const std::optional<Scalar>& number = TensorAccess::number(y);
  if (!number || TensorAccess::number(x)) {
    return power_of_tensor(pointwise<Pow>("pow", {x, y}), 1, x, y);
  }
  const Tensor& base = TensorAccess::tensor(x);
  const auto p = number->as<double>();
  const bool floating = is_floating(array_of("pow", base).dtype());
  if (!floating && !is_floating(number->dtype()) && p < 0) {
    fail("pow: integers have no power {}; convert them to a floating type", p);
  }
  return power_of_number(floating ? monomial(1, base, p) : pointwise<Pow>("pow", {x, y}), 1, base,
                         p);
}

Tensor square(const Tensor& x) {
  if (array_of("square", x).dtype() == DType::Bool) return to(x, DType::Int64);
  return record(
      "square", pointwise<Mul>("square", {x, x}), {x}, {x},
      [](NodeContext& c) { c.give(0, c.cotangent() * 2 * c.saved(0)); }, kElementwise);
}

Tensor sqrt(const Tensor& x) {
  // An optimizer takes the root of a mean square, which is 0 where all gradients have been.
  if (this_thread.rewriter != nullptr) {
    return from_result<Sqrt>("sqrt", x, [](const Tensor& g, const Tensor& y) {
      return g / where(y == 0, INFINITY, 2 * y);
    });
  }
  return from_result<Sqrt>("sqrt", x, [](const Tensor& g, const Tensor& y) { return g / (2 * y); });
}

Tensor rsqrt(const Tensor& x) {
  return from_result<Rsqrt>(
      "rsqrt", x, [](const Tensor& g, const Tensor& y) { return -0.5 * g * y * square(y); });
}

Tensor exp(const Tensor& x) {
  return from_result<Exp>("exp", x, [](const Tensor& g, const Tensor& y) { return g * y; });
}

Tensor log(const Tensor& x) {
  return from_input<Log>("log", x, [](const Tensor& g, const Tensor& v) { return g / v; });
}

Tensor log1p(const Tensor& x) {
  return from_input<Log1p>("log1p", x,
                           [](const Tensor& g, const Tensor& v) { return g / (1 + v); });
}

Tensor sin(const Tensor& x) {
  return from_input<Sin>("sin", x, [](const Tensor& g, const Tensor& v) { return g * cos(v); });
}

Tensor cos(const Tensor& x) {
  return from_input<Cos>("cos", x, [](const Tensor& g, const Tensor& v) { return -g * sin(v); });
}

Tensor erf(const Tensor& x) {
  return from_input<Erf>("erf", x, [](const Tensor& g, const Tensor& v) {
    return g * (2 * std::numbers::inv_sqrtpi) * exp(-square(v));
  });
}

Tensor abs(const Tensor& x) {
  return from_input<Abs>("abs", x, [](const Tensor& g, const Tensor& v) { return g * sign(v); });
}

Tensor sign(const Tensor& x) {
  return from_result<Sign>("sign", x, [](const Tensor&, const Tensor& y) { return flat_slope(y); });
}

Tensor reciprocal(const Tensor& x) {
  array_of("reciprocal", x);
  return 1 / x;
}

Tensor expm1(const Tensor& x) {
  return from_input<Expm1>("expm1", x, [](const Tensor& g, const Tensor& v) { return g * exp(v); });
}

Tensor log2(const Tensor& x) {
  return from_input<Log2>(
      "log2", x, [](const Tensor& g, const Tensor& v) { return g * std::numbers::log2e / v; });
}

Tensor log10(const Tensor& x) {
  return from_input<Log10>(
      "log10", x, [](const Tensor& g, const Tensor& v) { return g * std::numbers::log10e / v; });
}

// Either branch is the function itself, so at a tie too every derivative is right.
Tensor logaddexp(const Operand& a, const Operand& b) {
  const Tensor rises = wrap(pointwise<Less>("logaddexp", {a, b}, Yields::Truth));
  const Tensor high = where(rises, b, a);
  const Tensor low = where(rises, a, b);
  const Tensor same_infinity = logical_and(high == low, logical_not(isfinite(high)));
  return high + softplus(where(same_infinity, 0, low - high));
}

Tensor lerp(const Tensor& start, const Tensor& end, const Operand& weight) {
  return record(
      "lerp", pointwise<Lerp>("lerp", {start, end, weight}), {start, end, weight},
      {{start, for_input(2)}, {end, for_input(2)}, {weight, {0, 1}}},
      [](NodeContext& c) {
        const Tensor& g = c.cotangent();
        c.give(0, [&] {
          const std::optional<Scalar> number = TensorAccess::number(c.operand(2));
          return g * (number ? Operand(1 - number->as<double>()) : 1 - c.saved(2));
        });
        c.give(1, [&] { return g * c.operand(2); });
        c.give(2, [&] { return g * (c.saved(1) - c.saved(0)); });
      },
      kElementwise);
}

}  // namespace shardgrad
