#include "shardgrad/autograd/ops/arithmetic.h"

#include <numbers>

#include "shardgrad/autograd/ops/compare.h"
#include "shardgrad/autograd/ops/parts/pointwise.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;
using namespace detail::functors;

namespace {

Array signed_result(const char* op, Array result) {
  if (result.dtype() == DType::Bool) fail("{}: bools have no sign; use the logical ops", op);
  return result;
}

// d xᵖ = p xᵖ⁻¹, which ends at p = 0 and so never divides by x.
Tensor power_of_number(const Tensor& x, Scalar p) {
  if (!is_floating(array_of("pow", x).dtype()) && !is_floating(p.dtype()) && p.as<double>() < 0) {
    fail("pow: integers have no power {}; convert them to a floating type", p.as<double>());
  }
  const bool squares = p.as<double>() == 2 && is_floating(x.dtype());
  Array y = squares ? pointwise<Mul>("pow", {x, x}) : pointwise<Pow>("pow", {x, Operand(p)});
  return record("pow", std::move(y), {x}, {x}, [p = p.as<double>()](Step& s) {
    const Tensor base = s.saved(0);
    s.give(0, p == 0 ? flat_slope(base) : s.cotangent() * p * pow(base, p - 1));
  });
}

}  // namespace

Tensor operator+(const Operand& a, const Operand& b) {
  return record("add", pointwise<Add>("add", {a, b}), {a, b}, {}, [](Step& s) {
    s.give(0, s.cotangent());
    s.give(1, s.cotangent());
  });
}

Tensor operator-(const Operand& a, const Operand& b) {
  return record("sub", signed_result("sub", pointwise<Sub>("sub", {a, b})), {a, b}, {},
                [](Step& s) {
                  s.give(0, s.cotangent());
                  s.give(1, [&] { return -s.cotangent(); });
                });
}

Tensor operator*(const Operand& a, const Operand& b) {
  return record("mul", pointwise<Mul>("mul", {a, b}), {a, b},
                {{a, for_input(1)}, {b, for_input(0)}}, [](Step& s) {
                  s.give(0, [&] { return s.cotangent() * s.operand(1); });
                  s.give(1, [&] { return s.cotangent() * s.operand(0); });
                });
}

Tensor operator/(const Operand& a, const Operand& b) {
  return record("div", pointwise<Div>("div", {a, b}), {a, b}, {b, {kResult, for_input(1)}},
                [](Step& s) {
                  const Tensor scaled = s.cotangent() / s.operand(0);
                  s.give(0, scaled);
                  s.give(1, [&] { return -scaled * s.saved(1); });
                });
}

Tensor operator-(const Tensor& x) {
  return record("neg", signed_result("neg", pointwise<Neg>("neg", {x})), {x}, {},
                [](Step& s) { s.give(0, -s.cotangent()); });
}

Tensor pow(const Operand& x, const Operand& y) {
  if (TensorAccess::number(y) && !TensorAccess::number(x)) {
    return power_of_number(TensorAccess::tensor(x), *TensorAccess::number(y));
  }
  return record(
      "pow", pointwise<Pow>("pow", {x, y}), {x, y}, {x, y, {kResult, for_input(1)}}, [](Step& s) {
        const Tensor& g = s.cotangent();
        const Tensor power = s.saved(1);
        // Multiplying by ones turns a number into a tensor of the cotangent's type.
        const Tensor base = s.operand(0) * wrap(filled(g.shape(), 1, g.dtype(), g.device()));
        // Where a factor is 0 its partner would be infinite, so the base steps aside.
        s.give(0, [&] {
          const Tensor safe = where(logical_and(base == 0, power == 0), 1, base);
          return g * power * pow(safe, power - 1);
        });
        s.give(1, [&] {
          return g * s.saved(2) * log(where(logical_and(base == 0, power >= 0), 1, base));
        });
      });
}

Tensor square(const Tensor& x) {
  return record("square", pointwise<Mul>("square", {x, x}), {x}, {x},
                [](Step& s) { s.give(0, s.cotangent() * 2 * s.saved(0)); });
}

Tensor sqrt(const Tensor& x) {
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

}  // namespace shardgrad
