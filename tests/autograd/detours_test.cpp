// A Function whose backward takes values out of the graph.

#include <cmath>
#include <future>

#include "tests/support/testing.h"

using namespace testing;

namespace {

using sg::Tensor;
using Tensors = std::vector<Tensor>;
/// From the cotangent and the input.
using Backward = std::function<Tensor(const Tensor& g, const Tensor& x)>;

Tensor on_host(const Tensor& x, double (*f)(double)) {
  std::vector<double> values = x.to_vector<double>();
  for (double& value : values) value = f(value);
  return sg::from_vector(values, x.shape());
}

Tensor copy_on_host(const Tensor& x) {
  return on_host(x, [](double value) { return value; });
}

Tensor sine(const Tensor& x, const Backward& backward) {
  const sg::Function function{.name = "sine",
                              .forward =
                                  [](sg::FunctionContext& context, const Tensors& in) {
                                    context.save_for_backward(in);
                                    return Tensors{on_host(in[0], std::sin)};
                                  },
                              .backward =
                                  [backward](const sg::FunctionContext& context, const Tensors& g) {
                                    return Tensors{backward(g[0], context.saved(0))};
                                  }};
  return function({x})[0];
}

/// The first two derivatives of sin² x + x², whose graph the second term keeps alive.
std::pair<Tensor, std::function<Tensor()>> derivatives(const Tensor& x, const Tensor& sine_of_x) {
  const Tensor first = sg::grad((sine_of_x.square() + x * x).sum(), {x}, {.create_graph = true})[0];
  return {first, [=] { return sg::grad(first.sum(), {x})[0]; }};
}

}  // namespace

TEST_CASE("a backward that leaves the graph gives a first derivative, and throws for a second") {
  const std::vector<Backward> backwards{
      [](const Tensor& g, const Tensor& x) { return copy_on_host(g * x.cos()); },
      [](const Tensor& g, const Tensor& x) { return g * on_host(x.detach() * 1, std::cos); },
      [](const Tensor& g, const Tensor& x) { return g * std::cos(x.item<double>()); },
      [](const Tensor& g, const Tensor& x) { return g.item<double>() * x.cos(); },
      [](const Tensor& g, const Tensor& x) { return (g + copy_on_host(g)) * x.cos() / 2; },
      [](const Tensor& g, const Tensor& x) {
        return std::async(std::launch::async, copy_on_host, g * x.cos()).get();
      },
      [](const Tensor& g, const Tensor& x) { return g.detach() * x.cos(); },
      [](const Tensor& g, const Tensor& x) { return g * sg::from_dlpack(sg::to_dlpack(x.cos())); },
      [](const Tensor& g, const Tensor& x) {
        const sg::NoGrad unrecorded;
        return g * x.cos();
      }};
  const std::size_t i = GENERATE(range(0, 9));
  CAPTURE(i);
  const Tensor x = sg::full(1, 0.7).requires_grad_();
  const auto both = derivatives(x, sine(x, backwards[i]));
  CHECK(distance(both.first, sg::sin(2 * x) + 2 * x) < 1e-12);
  CHECK_ERROR(both.second(), "sine: its backward takes values out of the graph");
}

TEST_CASE("a jvp throws if the cotangent leaves the graph, and not if only the input does") {
  const Tensor x = seeded(3, 1);
  const auto slope = [&](const Backward& backward) {
    return sg::jvp([&](const Tensor& t) { return sine(t, backward); }, x, sg::ones(3)).second;
  };
  CHECK_ERROR(slope([](const Tensor& g, const Tensor& t) { return copy_on_host(g * t.cos()); }),
              "out of the graph");
  CHECK(distance(slope([](const Tensor& g, const Tensor& t) { return g * on_host(t, std::cos); }),
                 x.cos()) < 1e-12);
}

TEST_CASE("a backward may look at values, use constants and call other functions") {
  const sg::Function cosine{
      .name = "cosine",
      .forward =
          [](sg::FunctionContext& context, const Tensors& in) {
            context.save_for_backward(in);
            return Tensors{on_host(in[0], std::cos)};
          },
      .backward = [](const sg::FunctionContext& context,
                     const Tensors& g) { return Tensors{-g[0] * context.saved(0).sin()}; }};
  const std::vector<Backward> backwards{
      [](const Tensor& g, const Tensor& x) {
        const Tensor slope = g * x.cos();
        return slope.norm().item<double>() < 1e9 ? slope : sg::zeros_like(slope);
      },
      [](const Tensor& g, const Tensor& x) {
        return g * x.cos() * sg::from_vector<double>({1, 1, 1});
      },
      [](const Tensor& g, const Tensor& x) { return sg::where(x.detach() < 1e9, g * x.cos(), 0); },
      [&](const Tensor& g, const Tensor& x) { return g * cosine({x})[0]; }};
  for (const Backward& backward : backwards) {
    const Tensor x = seeded(3, 1).requires_grad_();
    CHECK(distance(derivatives(x, sine(x, backward)).second(), 2 * sg::cos(2 * x) + 2) < 1e-12);
  }
  const Tensor x = seeded(3, 1).requires_grad_();
  const Tensor stopped = sine(x, [](const Tensor& g, const Tensor&) { return sg::zeros_like(g); });
  CHECK(distance(derivatives(x, stopped).second(), sg::full(3, 2.0)) == 0);
}

TEST_CASE("a solver that keeps its state on the host throws for a second derivative") {
  double kept = 0;
  const sg::Function cube{
      .name = "cube",
      .forward =
          [&](sg::FunctionContext&, const Tensors& x) {
            return Tensors{sg::full(1, std::pow(kept = x[0].item<double>(), 3))};
          },
      .backward =
          [&](const sg::FunctionContext&, const Tensors& g) {
            return Tensors{sg::full(1, 3 * kept * kept * g[0].item<double>())};
          }};
  const Tensor x = sg::full(1, 2.0);
  CHECK(sg::vjp([&](const Tensor& t) { return cube({t})[0]; }, x, sg::ones(1), {true})
            .second.item<double>() == 12);
  CHECK_ERROR(sg::hvp([&](const Tensor& t) { return cube({t})[0]; }, x, sg::ones(1)),
              "out of the graph");
}

TEST_CASE("a backward that only passes its cotangent on, or that is trusted, may read anything") {
  const double factor = GENERATE(1.0, 2.0);
  const sg::Function scale{.name = "scale",
                           .forward =
                               [=](sg::FunctionContext& context, const Tensors& x) {
                                 context.save_for_backward(x);
                                 return Tensors{factor * x[0]};
                               },
                           .backward =
                               [=](const sg::FunctionContext& context, const Tensors& g) {
                                 CHECK(context.saved(0).item<double>() == 3);
                                 return factor == 1 ? g : Tensors{factor * g[0]};
                               },
                           .trust_backward = factor != 1};
  const Tensor x = sg::full(1, 3.0).requires_grad_();
  CHECK(derivatives(x, scale({x})[0]).second().item<double>() == 2 * factor * factor + 2);
}
