#include "shardgrad/autograd/ops/activation.h"

#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/compare.h"
#include "shardgrad/autograd/ops/join.h"
#include "shardgrad/autograd/ops/parts/curves.h"
#include "shardgrad/autograd/ops/parts/pointwise.h"
#include "shardgrad/autograd/ops/view.h"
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
    const Tensor low = v <= 0;
    return where(low, options.alpha * expm1(where(low, v, 0)), v);
  });
}

Tensor logsigmoid(const Tensor& x) {
  floating_array_of("logsigmoid", x);
  return softplus(x, -1);
}

Tensor mish(const Tensor& x) {
  floating_array_of("mish", x);
  return in_float32("mish", x, [](const Tensor& v) { return v * tanh(softplus(v)); });
}

Tensor selu(const Tensor& x) {
  floating_array_of("selu", x);
  return in_float32(
      "selu", x, [](const Tensor& v) { return 1.0507009873554805 * elu(v, {1.6732632423543772}); });
}

Tensor hardswish(const Tensor& x) {
  floating_array_of("hardswish", x);
  return in_float32("hardswish", x, [](const Tensor& v) {
    const Tensor high = v >= 3;
    const Tensor middle = where(logical_or(high, v <= -3), 0, v);
    return where(high, v, middle * (middle + 3) / 6);
  });
}

Tensor prelu(const Tensor& x, const Tensor& weight) {
  const Dims& shape = floating_array_of("prelu", x).shape;
  const std::int64_t channels = shape.size() > 1 ? shape[1] : 1;
  if (array_of("prelu", weight).dtype() != x.dtype() || weight.dim() > 1 ||
      (weight.numel() != 1 && weight.numel() != channels)) {
    fail("prelu: {} needs one {} slope or a vector of {}, not {} of {}", shape, x.dtype(), channels,
         weight.dtype(), weight.shape());
  }
  const Dims along = weight.numel() == 1 ? Dims() : reduced_shape(shape, {~2U}, true);
  return in_float32("prelu", x, [&](const Tensor& v) {
    const Tensor positive = v > 0;
    return where(positive, v, reshape(widened("prelu", weight), along) * where(positive, 0, v));
  });
}

Tensor glu(const Tensor& x, std::int64_t dim) {
  const Dims& shape = floating_array_of("glu", x).shape;
  if (axis_of(shape, checked_dim("glu", dim, shape)).length % 2 != 0) {
    fail("glu: dimension {} of {} has no two halves", dim, shape);
  }
  return in_float32("glu", x, [&](const Tensor& v) {
    const std::vector<Tensor> halves = chunk(v, 2, dim);
    return halves[0] * sigmoid(halves[1]);
  });
}

}  // namespace shardgrad
