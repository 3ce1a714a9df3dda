#include "shardgrad/autograd/ops/rounding.h"

#include <cmath>

#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/compare.h"
#include "shardgrad/autograd/ops/parts/pointwise.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;
using namespace detail::functors;

namespace {

Tensor flat(const char* op, Array value, const Tensor& x) {
  return record(
      op, std::move(value), {x}, {kResult},
      [](NodeContext& c) { c.give(0, flat_slope(c.saved(0))); }, kElementwise);
}

template <class F>
Tensor whole(const char* op, const Tensor& x) {
  return is_floating(array_of(op, x).dtype()) ? flat(op, pointwise<F>(op, {x}), x) : x.clone();
}

}  // namespace

Tensor floor(const Tensor& x) { return whole<Floor>("floor", x); }

Tensor ceil(const Tensor& x) { return whole<Ceil>("ceil", x); }

Tensor round(const Tensor& x, RoundOptions options) {
  if (options.decimals == 0) return whole<Round>("round", x);
  floating_array_of("round", x);
  if (options.decimals < -308 || options.decimals > 308) {
    fail("round: {} decimals are not from -308 to 308", options.decimals);
  }
  const double unit = std::pow(10.0, std::abs(options.decimals));
  const Tensor wide = x.detach().to(unit < 1e38 ? widened(x.dtype()) : DType::Float64);
  const Tensor y = options.decimals > 0 ? round(wide * unit) / unit : round(wide / unit) * unit;
  // A number that overflows on the way has no decimals to lose.
  return flat("round", array_of("round", where(isfinite(y), y, wide).to(x.dtype())), x);
}

Tensor remainder(const Operand& a, const Operand& b) {
  Array rest = pointwise<Remainder>("remainder", {a, b});
  if (!is_floating(rest.dtype()) && (b == 0).any().item<bool>()) {
    fail("remainder: an integer cannot be divided by 0");
  }
  return record(
      "remainder", std::move(rest), {a, b},
      {{a, for_input(1)}, {b, for_input(1)}, {kResult, for_input(1)}},
      [](NodeContext& c) {
        c.give(0, c.cotangent());
        c.give(1, [&] {
          const Tensor taken = widened("remainder", c.saved(2)) - c.operand(0);
          const Tensor times = round(taken.detach() / c.saved(1).detach());
          return c.cotangent() * flat("remainder", array_of("remainder", times), c.saved(1));
        });
      },
      kElementwise);
}

}  // namespace shardgrad
