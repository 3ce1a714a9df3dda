#include "shardgrad/autograd/ops/compare.h"

#include <cfloat>
#include <cmath>
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/parts/pointwise.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;
using namespace detail::functors;

namespace {

template <class F>
Tensor test(const char* op, const Operand& a, const Operand& b) {
  return wrap(pointwise<F>(op, {a, b}, Yields::Truth));
}

Tensor truth(const char* op, const Tensor& x) {
  return array_of(op, x).dtype() == DType::Bool ? x : x != 0;
}

Tensor choose(const char* op, const Tensor& condition, const Operand& a, const Operand& b) {
  if (array_of(op, condition).dtype() != DType::Bool) {
    fail("{}: the condition is {}, not bool; compare it, as in `mask != 0`", op, condition.dtype());
  }
  return record(
      op, pointwise<Where>(op, {condition, a, b}, Yields::Promoted, 1), {a, b}, {condition},
      [](NodeContext& c) {
        c.give(0, [&] { return where(c.saved(0), c.cotangent(), 0); });
        c.give(1, [&] { return where(c.saved(0), 0, c.cotangent()); });
      },
      kElementwise);
}

template <class F>
Tensor extreme(const char* op, const Operand& a, const Operand& b) {
  return record(
      op, pointwise<F>(op, {a, b}), {a, b}, {a, b},
      [](NodeContext& c) {
        const Operand low = c.operand(std::is_same_v<F, Maximum> ? 0 : 1);
        const Operand high = c.operand(std::is_same_v<F, Maximum> ? 1 : 0);
        const Tensor shared = where(low == high, c.cotangent() / 2, c.cotangent());
        c.give(0, [&] { return where(low < high, 0, shared); });
        c.give(1, [&] { return where(high < low, 0, shared); });
      },
      kElementwise);
}

}  // namespace

Tensor operator==(const Operand& a, const Operand& b) { return test<Equal>("eq", a, b); }
Tensor operator!=(const Operand& a, const Operand& b) { return test<NotEqual>("ne", a, b); }
Tensor operator<(const Operand& a, const Operand& b) { return test<Less>("lt", a, b); }
Tensor operator<=(const Operand& a, const Operand& b) { return test<LessEqual>("le", a, b); }
Tensor operator>(const Operand& a, const Operand& b) { return test<Less>("gt", b, a); }
Tensor operator>=(const Operand& a, const Operand& b) { return test<LessEqual>("ge", b, a); }

Tensor logical_and(const Tensor& a, const Tensor& b) {
  return test<Minimum>("logical_and", truth("logical_and", a), truth("logical_and", b));
}

Tensor logical_or(const Tensor& a, const Tensor& b) {
  return test<Maximum>("logical_or", truth("logical_or", a), truth("logical_or", b));
}

Tensor logical_xor(const Tensor& a, const Tensor& b) {
  return test<NotEqual>("logical_xor", truth("logical_xor", a), truth("logical_xor", b));
}

Tensor logical_not(const Tensor& x) { return test<Equal>("logical_not", x, 0); }

Tensor isfinite(const Tensor& x) {
  return wrap(pointwise<IsFinite>("isfinite", {x}, Yields::Truth));
}

Tensor isnan(const Tensor& x) { return test<NotEqual>("isnan", x, x); }

Tensor where(const Tensor& condition, const Operand& a, const Operand& b) {
  return choose("where", condition, a, b);
}

Tensor masked_fill(const Tensor& x, const Tensor& mask, Scalar value) {
  const Array& array = array_of("masked_fill", x);
  if (is_floating(array.dtype())) return choose("masked_fill", mask, value, x);
  return choose("masked_fill", mask, wrap(filled({}, value, array.dtype(), array.device())), x);
}

Tensor masked_fill(const Tensor& x, const Tensor& mask, const Tensor& value) {
  const Array& array = array_of("masked_fill", x);
  if (array_of("masked_fill", value).rank() != 0) {
    fail("masked_fill: the value has the shape {}; for more than one number, use where",
         value.shape());
  }
  if (is_floating(value.dtype()) && !is_floating(array.dtype())) {
    return masked_fill(x, mask, value.item<double>());
  }
  return choose("masked_fill", mask, to(to(value, array.device()), array.dtype()), x);
}

Tensor maximum(const Operand& a, const Operand& b) { return extreme<Maximum>("maximum", a, b); }

Tensor minimum(const Operand& a, const Operand& b) { return extreme<Minimum>("minimum", a, b); }

Tensor clamp(const Tensor& x, std::optional<Scalar> min, std::optional<Scalar> max) {
  if (!min && !max) fail("clamp: give a minimum, a maximum or both");
  Tensor y = x;
  if (min) y = wrap(pointwise<Maximum>("clamp", {y, Operand(*min)}));
  if (max) y = wrap(pointwise<Minimum>("clamp", {y, Operand(*max)}));
  return record(
      "clamp", array_of("clamp", y), {x}, {x},
      [min, max](NodeContext& c) {
        Tensor g = c.cotangent();
        if (min) g = where(c.saved(0) >= *min, g, 0);
        if (max) g = where(c.saved(0) <= *max, g, 0);
        c.give(0, g);
      },
      kElementwise);
}

Tensor clamp(const Tensor& x, const Tensor& min, const Tensor& max) {
  array_of("clamp", x);
  if (!min.defined() && !max.defined()) fail("clamp: both bounds are undefined; give one or both");
  Tensor y = x;
  if (min.defined()) {
    y = choose("clamp", logical_or(test<Less>("clamp", y, min), isnan(min)), min, y);
  }
  if (max.defined()) {
    y = choose("clamp", logical_or(test<Less>("clamp", max, y), isnan(max)), max, y);
  }
  return y;
}

Tensor nan_to_num(const Tensor& x, const NanToNumOptions& options) {
  const DType dtype = array_of("nan_to_num", x).dtype();
  if (!is_floating(dtype)) return clone(x);
  const double largest = dtype == DType::Float64   ? DBL_MAX
                         : dtype == DType::Float32 ? FLT_MAX
                                                   : 0x1.fep127;
  const Tensor y =
      where(x == INFINITY, options.posinf.value_or(largest), where(isnan(x), options.nan, x));
  return where(x == -INFINITY, options.neginf.value_or(-largest), y);
}

}  // namespace shardgrad
