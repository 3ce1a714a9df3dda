// Gradients, of tensors and of Parameters, and the algebra of Parameters.

#include "expect.h"

namespace {

Tensor cube(const Tensor& x) { return x * x * x; }

void use_passes() {
  const Tensor x = reals({1, 2}).requires_grad_();
  const Tensor y = cube(x);
  EXPECT(x.is_leaf() && !y.is_leaf() && !y.detach().requires_grad() && !x.grad().defined());
  y.backward(sg::BackwardOptions{.gradient = reals({1, 0}), .retain_graph = true});
  y.sum().backward();
  EXPECT(is(x.grad(), {6, 12}));

  const Tensor unused = reals({1}).requires_grad_();
  const sg::GradOptions options{.grad_outputs = {sg::ones(2)},
                                .retain_graph = true,
                                .create_graph = true,
                                .allow_unused = true,
                                .reduce = true};
  const Tensors first = sg::grad(Tensors{cube(x)}, {x, unused}, options);
  EXPECT(is(first[0], {3, 12}) && !first[1].defined());
  EXPECT(is(sg::grad(first[0].sum(), {x})[0], {6, 12}));

  EXPECT(is(sg::grad(sg::checkpoint(cube, x).sum(), {x})[0], {3, 12}));
  const auto product = [](const Tensors& in) { return Tensors{in[0] * in[1]}; };
  EXPECT(is(sg::grad(sg::checkpoint(product, {x, x})[0].sum(), {x})[0], {2, 4}));
}

void use_modes() {
  const sg::NoGrad off;
  EXPECT(!sg::is_grad_enabled() && !sg::is_anomaly_enabled());
  const sg::EnableGrad on;
  const sg::DetectAnomaly checked;
  EXPECT(sg::is_grad_enabled() && sg::is_anomaly_enabled());
  EXPECT(throws([] { reals({-1}).log(); }));
}

void use_own_derivative() {
  const auto squaring = [](double slope) {
    return sg::Function{.name = "squaring",
                        .forward =
                            [](sg::FunctionContext& context, const Tensors& x) {
                              context.save_for_backward({x[0]});
                              return Tensors{x[0] * x[0]};
                            },
                        .backward =
                            [slope](const sg::FunctionContext& context, const Tensors& g) {
                              EXPECT(context.needs_input_grad(0));
                              return Tensors{slope * g[0] * context.saved(0)};
                            },
                        .trust_backward = true};
  };
  const auto check = [](const sg::Function& f) {
    sg::gradcheck([&](const Tensors& x) { return f(x)[0]; }, {reals({1, 2}).requires_grad_()},
                  sg::GradcheckOptions{.order = 2, .eps = 1e-6, .atol = 1e-5, .rtol = 1e-3});
  };
  EXPECT(!throws([&] { check(squaring(2)); }) && throws([&] { check(squaring(3)); }));
}

void use_products() {
  const Tensor x = reals({1, 2}).requires_grad_();
  const Tensor v = reals({1, 10});
  const sg::TensorFunction total = [](const Tensor& in) { return cube(in).sum(); };
  EXPECT(is(sg::vjp(cube, x, v).second, {3, 120}) && is(sg::jvp(total, x, v).second, {123}));
  const auto [value, bent] = sg::hvp(total, x, v, sg::FunctionalOptions{.create_graph = true});
  EXPECT(is(value, {9}) && is(bent, {6, 120}) && bent.requires_grad());
  EXPECT(is(sg::jacobian(cube, x), {3, 0, 0, 12}));

  const sg::Parameters p{{"x", x}};
  EXPECT(is(sg::grad(total(x), p)["x"], {3, 12}));
  EXPECT(is(sg::grad(Tensors{total(x), x.sum()}, p)["x"], {4, 13}));
  EXPECT(is(sg::jvp(total(x), p, p.with_tensors({v})), {123}));
  EXPECT(is(sg::hvp(total(x), p, p.with_tensors({v}))["x"], {6, 120}));
}

void use_parameters() {
  sg::Parameters p(std::vector{sg::Parameters::Entry{"a", reals({1, 2})}});
  p.add("tied", p["a"]);
  p.add("b", {{"c", reals({2})}});
  EXPECT(p.size() == 2 && p.numel() == 3 && !p.empty() && sg::Parameters().empty());
  EXPECT(p.contains("b.c") && p[0].is_same(p["a"]) && p[1].is_same(p.tensors()[1]));
  EXPECT(p.begin()->first == "a" && p.end() - p.begin() == 2);
  for (auto& [name, tensor] : p) EXPECT(tensor.is_same(p[name]));

  p.requires_grad_();
  EXPECT(is(p.norm(), {3}) && is(sg::norm(p), {3}) && is(sg::dot(p, p), {9}));
  p.dot(p).backward();
  EXPECT(is(p.grads()["a"], {2, 4}));
  p.set_grads(p);
  EXPECT(is(p.grads()["a"], {1, 2}));
  p.zero_grad();
  EXPECT(!p["a"].grad().defined());

  const sg::Parameters q = p.clone();
  q.add_(p, 2);
  q.mul_(3);
  q.lerp_(p, 0.5);
  EXPECT(is(q["a"], {5, 10}));
  q.copy_(sg::zeros_like(p));
  EXPECT(is(q.norm(), {0}) && sg::zeros_like(p, DType::Float32)[0].dtype() == DType::Float32);
  EXPECT(is(sg::randn_like(sg::Parameters{{"w", sg::zeros(900)}}).norm(), {30}, 3));
}

}  // namespace

void use_gradients() {
  use_passes();
  use_modes();
  use_own_derivative();
  use_products();
  use_parameters();
}
