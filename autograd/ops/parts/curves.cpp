#include "shardgrad/autograd/ops/parts/curves.h"

#include "shardgrad/autograd/ops/activation.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/compare.h"
#include "shardgrad/autograd/ops/parts/formula.h"
#include "shardgrad/kernels/calls/rows.h"
#include "shardgrad/kernels/portable/gelu.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

/// The slope of x sigmoid(z), given z and x z′.
Tensor gated_slope(const Tensor& z, const Tensor& x_dz) {
  const Tensor c = sigmoid(z);
  return c + c * (1 - c) * x_dz;
}

Tensor curve_by_formula(Curve curve, const Tensor& input) {
  const bool is_gelu = curve == Curve::GeluSlope || curve == Curve::GeluTanhSlope;
  const Tensor x = is_gelu ? clamp(input, -kGeluReach, kGeluReach) : input;
  switch (curve) {
    case Curve::TanhSlope:
      return 1 - square(x);
    case Curve::SigmoidSlope:
      return x * (1 - x);
    case Curve::GeluSlope:
      return 0.5 * (1 + erf(x * kRsqrt2)) + kRsqrt2Pi * x * exp(-0.5 * square(x));
    case Curve::GeluTanhSlope: {
      const Tensor cubic = kGeluCubic * x * square(x);
      return gated_slope(kGeluLinear * (x + cubic), kGeluLinear * (x + 3 * cubic));
    }
    case Curve::SiluSlope:
      return gated_slope(x, x);
    case Curve::Silu:
      break;
  }
  return silu(x);
}

template <int kOrder>
void run_curve(const char* op, Curve curve, const std::vector<Tensor>& operands,
               const std::vector<GradientSum>& sums) {
  constexpr std::int64_t kRowWidth = 4096;
  const Array absent;
  std::array<Array, 5> inputs;
  std::array<bool, 5> single{};
  for (std::size_t i = 0; i < operands.size(); ++i) {
    inputs[i] = optional_array_of(operands[i]);
    single[i] = inputs[i].defined() && inputs[i].unexpanded().size() == 1;
    if (single[i]) inputs[i] = inputs[i].unexpanded();
  }
  const auto in = [&](std::size_t i) { return reading(inputs[i]); };
  const auto before = [&](std::size_t i) {
    return reading(i < sums.size() ? optional_array_of(sums[i].before) : absent);
  };
  const auto after = [&](std::size_t i) {
    return writing(i < sums.size() ? sums[i].after : absent);
  };
  const std::int64_t size = operands[0].numel();
  run_rows(op, {(size + kRowWidth - 1) / kRowWidth, std::min(size, kRowWidth)},
           {in(0), in(1), in(2), in(3), in(4), before(0), after(0), before(1), after(1), before(2),
            after(2)},
           [&](const Launch& k) {
             return CurveTerms<kOrder>{curve,
                                       size,
                                       {k[0], k[1], k[2], k[3], k[4]},
                                       single,
                                       {k.total(5), k.total(7), k.total(9)}};
           });
}

/// The derivative of a node that computed order `kOrder` − 1 of a product.
template <int kOrder>
void differentiate_curve(Curve curve, NodeContext& c) {
  const char* op = c.node().name;
  if constexpr (kOrder > 2) {
    const auto product = [curve](const auto& in) { return in[0] * curve_by_formula(curve, in[1]); };
    formula_tiling(op, c.saved(0), 0, {{}, {}}, product).differentiate_beyond(c);
  } else {
    const std::vector<Tensor> operands = operands_and_cotangents(c);
    std::vector<GradientSum> sums = open_sums(c);
    run_curve<kOrder>(op, curve, operands, sums);
    close_sums(
        c, std::move(sums), operands,
        [curve](NodeContext& next) { differentiate_curve<kOrder + 1>(curve, next); }, {},
        kElementwise);
  }
}

}  // namespace

void give_slope(NodeContext& c, Curve slope) {
  const std::vector<Tensor> operands{c.cotangent(), c.saved(0)};
  std::vector<GradientSum> sums = open_sums(c);
  run_curve<0>(c.node().name, slope, operands, sums);
  close_sums(
      c, std::move(sums), operands,
      [slope](NodeContext& next) { differentiate_curve<1>(slope, next); }, {}, kElementwise);
}

Tensor silu_gate(const Tensor& gate, const Tensor& up) {
  constexpr const char* op = "silu_gate";
  const Array& like = floating_array_of(op, gate);
  if (array_of(op, up).shape != like.shape || up.dtype() != like.dtype()) {
    fail("{}: a gate of {} {} does not fit {} {}", op, like.dtype(), like.shape, up.dtype(),
         up.shape());
  }
  const Array product = Array::empty(op, like.shape, like.dtype(), like.device());
  run_curve<0>(op, Curve::Silu, {up, gate}, {{{}, product}});
  return record(
      op, product, {up, gate}, {up, gate},
      [](NodeContext& c) { differentiate_curve<1>(Curve::Silu, c); }, kElementwise);
}

}  // namespace shardgrad::detail
