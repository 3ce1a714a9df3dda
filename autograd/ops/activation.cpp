#include "shardgrad/autograd/ops/activation.h"

#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/compare.h"
#include "shardgrad/autograd/ops/parts/curves.h"
#include "shardgrad/autograd/ops/parts/pointwise.h"
#include "shardgrad/runtime/numbers/classify.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;
using namespace detail::functors;

namespace {

/// Records F(x), whose slope is a curve of x or of the result.
template <class F>
Tensor along_curve(const char* op, const Tensor& x, const Keep& of, Curve slope) {
  return record(
      op, pointwise<F>(op, {x}), {x}, {of}, [slope](NodeContext& c) { give_slope(c, slope); },
      kElementwise);
}

Tensor relu_backward(const Tensor& g, const Tensor& y) {
  return record(
      "relu", pointwise<ReluBackward>("relu", {g, y}), {g, y}, {y},
      [](NodeContext& c) {
        c.give(0, [&] { return relu_backward(c.cotangent(), c.saved(0)); });
        c.give(1, [&] { return flat_slope(c.saved(0)); });
      },
      kElementwise);
}

/// g where x is positive, and `slope` g elsewhere. With g = x it is the leaky ReLU itself.
Tensor leak(const Tensor& g, const Tensor& x, double slope) {
  const Tensor y = where(x > 0, g.detach(), g.detach() * slope);
  return record(
      "leaky_relu", array_of("leaky_relu", y), {g, g.is_same(x) ? Tensor() : x}, {x},
      [slope](NodeContext& c) {
        c.give(0, [&] { return leak(c.cotangent(), c.saved(0), slope); });
        c.give(1, [&] { return flat_slope(c.saved(0)); });
      },
      kElementwise);
}

}  // namespace

Tensor relu(const Tensor& x) { return from_result<Relu>("relu", x, &relu_backward); }

Tensor leaky_relu(const Tensor& x, double negative_slope) {
  floating_array_of("leaky_relu", x);
  return leak(x, x, negative_slope);
}

Tensor tanh(const Tensor& x) { return along_curve<Tanh>("tanh", x, kResult, Curve::TanhSlope); }

Tensor sigmoid(const Tensor& x) {
  return along_curve<Sigmoid>("sigmoid", x, kResult, Curve::SigmoidSlope);
}

Tensor softplus(const Tensor& x, double beta) {
  array_of("softplus", x);
  if (beta == 0 || !is_finite(beta)) fail("softplus: beta cannot be {}", beta);
  return record(
      "softplus", pointwise<Softplus>("softplus", {x, Operand(beta)}), {x}, {x},
      [beta](NodeContext& c) {
        c.give(0, c.cotangent() * sigmoid(beta == 1 ? c.saved(0) : c.saved(0) * beta));
      },
      kElementwise);
}

Tensor silu(const Tensor& x) {
  floating_array_of("silu", x);
  return along_curve<Silu>("silu", x, x, Curve::SiluSlope);
}

Tensor gelu(const Tensor& x, GeluOptions options) {
  return options.approximate ? along_curve<GeluTanh>("gelu", x, x, Curve::GeluTanhSlope)
                             : along_curve<Gelu>("gelu", x, x, Curve::GeluSlope);
}

Tensor elu(const Tensor& x, EluOptions options) {
  floating_array_of("elu", x);
  return in_float32("elu", x, [&](const Tensor& v) {
    const Tensor positive = v > 0;
    return where(positive, v, options.alpha * expm1(where(positive, 0, v)));
  });
}

Tensor logsigmoid(const Tensor& x) {
  floating_array_of("logsigmoid", x);
  return softplus(x, -1);
}

}  // namespace shardgrad
