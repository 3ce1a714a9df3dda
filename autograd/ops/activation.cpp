#include "shardgrad/autograd/ops/activation.h"

#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/compare.h"
#include "shardgrad/autograd/ops/parts/formula.h"
#include "shardgrad/autograd/ops/parts/pointwise.h"
#include "shardgrad/runtime/numbers/classify.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;
using namespace detail::functors;

namespace {

/// Records g f′(x) as the kernel `Slope`, and its derivative h g f″(x) as the kernel `Curvature`.
/// Higher orders come from `kFormula`, which is the second kernel in differentiable ops.
template <class Slope, class Curvature, auto kFormula>
Tensor gelu_backward(const Tensor& g, const Tensor& x) {
  constexpr const char* op = "gelu";
  return record(op, pointwise<Slope>(op, {g, x}), {g, x}, {{g, for_input(1)}, x}, [](Step& s) {
    const Tensor& h = s.cotangent();
    s.give(0, [&] { return gelu_backward<Slope, Curvature, kFormula>(h, s.saved(1)); });
    s.give(1, [&] {
      const std::vector in{h, s.saved(0), s.saved(1)};
      return record_formula(op, pointwise<Curvature>(op, {in[0], in[1], in[2]}), in, kFormula);
    });
  });
}

Tensor relu_backward(const Tensor& g, const Tensor& y) {
  return record("relu", pointwise<ReluBackward>("relu", {g, y}), {g, y}, {y}, [](Step& s) {
    s.give(0, [&] { return relu_backward(s.cotangent(), s.saved(0)); });
    s.give(1, [&] { return flat_slope(s.saved(0)); });
  });
}

/// g where x is positive, and `slope` g elsewhere. With g = x it is the leaky ReLU itself.
Tensor leak(const Tensor& g, const Tensor& x, double slope) {
  const Tensor y = where(x > 0, g.detach(), g.detach() * slope);
  return record("leaky_relu", array_of("leaky_relu", y), {g, g.is_same(x) ? Tensor() : x}, {x},
                [slope](Step& s) {
                  s.give(0, [&] { return leak(s.cotangent(), s.saved(0), slope); });
                  s.give(1, [&] { return flat_slope(s.saved(0)); });
                });
}

// (x Φ)″ = (2 − x²) φ.
Tensor gelu_curvature(const Tensor& h, const Tensor& g, const Tensor& x) {
  const Tensor half_square = -0.5 * square(clamp(x, -kGeluReach, kGeluReach));
  return h * g * exp(half_square) * ((half_square + 1) * (2 * kRsqrt2Pi));
}

// For s = sigmoid(z(x)): (x s)″ = s (1 − s) (2 z′ + x ((1 − 2 s) z′² + z″)).
Tensor gelu_tanh_curvature(const Tensor& h, const Tensor& g, const Tensor& input) {
  constexpr double c = 4 * kRsqrt2Pi;
  const Tensor x = clamp(input, -kGeluReach, kGeluReach);
  const Tensor x2 = square(x);
  const Tensor s = sigmoid(x * (c + c * kGeluCubic * x2));
  const Tensor dz = c + 3 * c * kGeluCubic * x2;
  return h * g * s * (1 - s) * (2 * dz + x * (1 - 2 * s) * square(dz) + 6 * c * kGeluCubic * x2);
}

}  // namespace

Tensor relu(const Tensor& x) { return from_result<Relu>("relu", x, &relu_backward); }

Tensor leaky_relu(const Tensor& x, double negative_slope) {
  floating_array_of("leaky_relu", x);
  return leak(x, x, negative_slope);
}

Tensor tanh(const Tensor& x) {
  return from_result<Tanh>("tanh", x,
                           [](const Tensor& g, const Tensor& y) { return g * (1 - square(y)); });
}

Tensor sigmoid(const Tensor& x) {
  return from_result<Sigmoid>("sigmoid", x,
                              [](const Tensor& g, const Tensor& y) { return g * y * (1 - y); });
}

Tensor softplus(const Tensor& x, double beta) {
  array_of("softplus", x);
  if (beta == 0 || !is_finite(beta)) fail("softplus: beta cannot be {}", beta);
  return record("softplus", pointwise<Softplus>("softplus", {x, Operand(beta)}), {x}, {x},
                [beta](Step& s) {
                  s.give(0, s.cotangent() * sigmoid(beta == 1 ? s.saved(0) : s.saved(0) * beta));
                });
}

Tensor silu(const Tensor& x) {
  floating_array_of("silu", x);
  return x * sigmoid(x);
}

Tensor gelu(const Tensor& x, GeluOptions options) {
  if (options.approximate) {
    return from_input<GeluTanh>(
        "gelu", x, &gelu_backward<GeluTanhBackward, GeluTanhCurvature, gelu_tanh_curvature>);
  }
  return from_input<Gelu>("gelu", x, &gelu_backward<GeluBackward, GeluCurvature, gelu_curvature>);
}

Tensor no_adl::elu(const Tensor& x, EluOptions options) {
  floating_array_of("elu", x);
  return in_float32("elu", x, [&](const Tensor& v) {
    const Tensor positive = v > 0;
    return where(positive, v, options.alpha * expm1(where(positive, 0, v)));
  });
}

Tensor no_adl::logsigmoid(const Tensor& x) {
  floating_array_of("logsigmoid", x);
  return softplus(x, -1);
}

}  // namespace shardgrad
