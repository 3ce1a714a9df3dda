// How often a Function can be differentiated.

#include <cmath>

#include "tests/support/testing.h"

using namespace testing;

namespace {

using sg::Tensor;
using Tensors = std::vector<Tensor>;
/// From the cotangent and the input.
using Backward = std::function<Tensor(const Tensor& g, const Tensor& x)>;

Tensor sine(const Tensor& x, const Backward& backward, bool trusted = false) {
  const sg::Function function{.name = "sine",
                              .forward =
                                  [](sg::FunctionContext& context, const Tensors& in) {
                                    context.save_for_backward(in);
                                    return Tensors{sg::full(1, std::sin(in[0].item<double>()))};
                                  },
                              .backward =
                                  [backward](const sg::FunctionContext& context, const Tensors& g) {
                                    return Tensors{backward(g[0], context.saved(0))};
                                  },
                              .trust_backward = trusted};
  return function({x})[0];
}

Tensor by_ops(const Tensor& g, const Tensor& x) { return g * x.cos(); }

/// The derivative of sin² x + x², whose graph the second term keeps alive.
Tensor slope_at(const Tensor& x, const Tensor& sine_of_x) {
  return sg::grad((sine_of_x.square() + x * x).sum(), {x}, {.create_graph = true})[0];
}

}  // namespace

TEST_CASE("a Function gives a first derivative, and throws for a second") {
  const std::vector<Backward> backwards{
      by_ops, [](const Tensor& g, const Tensor& x) { return g * std::cos(x.item<double>()); },
      [](const Tensor& g, const Tensor& x) { return g * x.cos() * x / x.item<double>(); },
      [](const Tensor& g, const Tensor& /*x*/) { return g * std::cos(0.7); },
      [](const Tensor& g, const Tensor& x) { return g.item<double>() * x.cos(); }};
  for (const Backward& backward : backwards) {
    const Tensor x = sg::full(1, 0.7).requires_grad_();
    const Tensor slope = slope_at(x, sine(x, backward));
    CHECK(distance(slope, sg::sin(2 * x) + 2 * x) < 1e-12);
    CHECK_ERROR(sg::grad(slope.sum(), {x}), "sine: this Function is differentiable only once");
    CHECK_ERROR(sg::jvp([&](const Tensor& t) { return sine(t, backward); }, x, sg::ones(1)),
                ".trust_backward = true");
  }
}

TEST_CASE("a trusted Function has higher derivatives") {
  const Tensor x = sg::full(1, 0.7).requires_grad_();
  CHECK(distance(sg::grad(slope_at(x, sine(x, by_ops, true)).sum(), {x})[0],
                 2 * sg::cos(2 * x) + 2) < 1e-12);
  const auto f = [](const Tensor& t) { return sine(t, by_ops, true); };
  CHECK(distance(sg::jvp(f, x, sg::ones(1)).second, x.cos()) < 1e-12);
}

TEST_CASE("a second derivative may pass by a Function that it does not need") {
  const Tensor x = sg::full(1, 0.7).requires_grad_();
  const Tensor y = sg::full(1, 2.0).requires_grad_();
  const Tensors slopes =
      sg::grad((sine(x, by_ops) + y.pow(3)).sum(), {x, y}, {.create_graph = true});
  CHECK(sg::grad((slopes[0] + slopes[1]).sum(), {y})[0].item<double>() == 12);
}
