// grad, and the tools on top of it: custom functions, Jacobian products, gradcheck, anomaly mode.

#include <cmath>

#include "tests/support/testing.h"

namespace {

using sg::Tensor;
using testing::distance;
using testing::seeded;
using Tensors = std::vector<Tensor>;

Tensor leaf(const sg::Dims& shape, std::uint64_t seed) {
  return seeded(shape, seed).requires_grad_();
}

/// x³, with `slope(g, x)` for its derivative.
sg::Function cube(const std::function<Tensor(const Tensor&, const Tensor&)>& slope) {
  return {.name = "cube",
          .forward =
              [](sg::FunctionContext& context, const Tensors& x) {
                context.save_for_backward({x[0]});
                return Tensors{x[0] * x[0] * x[0]};
              },
          .backward = [slope](const sg::FunctionContext& context,
                              const Tensors& g) { return Tensors{slope(g[0], context.saved(0))}; },
          .trust_backward = true};
}

Tensor right_slope(const Tensor& g, const Tensor& x) { return 3 * g * x * x; }

void check_to_order(const sg::Function& f, int order) {
  sg::gradcheck([&](const Tensors& x) { return f(x)[0]; }, {leaf(3, 1)}, {.order = order});
}

}  // namespace

TEST_CASE("grad takes several outputs, inputs and cotangents, and leaves .grad() alone") {
  const Tensor a = leaf(3, 1);
  const Tensor b = leaf(3, 2);
  const Tensor unused = leaf(2, 3);
  const Tensor cotangent = seeded(3, 4);
  const Tensor middle = a * b;
  const Tensors slopes = sg::grad({sg::sin(middle), a.sum()}, {a, b, middle, unused, a},
                                  {.grad_outputs = {cotangent, {}}, .allow_unused = true});
  const Tensor through = cotangent * sg::cos(middle);
  CHECK(distance(slopes[0], through * b + 1) < 1e-15);
  CHECK(distance(slopes[1], through * a) < 1e-15);
  CHECK(distance(slopes[2], through) < 1e-15);
  CHECK(!slopes[3].defined());
  CHECK(distance(slopes[4], slopes[0]) == 0);
  CHECK(!slopes[0].requires_grad());
  CHECK(!a.grad().defined());
}

TEST_CASE("backward accumulates, and never writes to a cotangent or to another leaf's gradient") {
  const Tensor a = leaf(3, 1);
  const Tensor b = leaf(3, 2);
  const Tensor cotangent = sg::ones(3);
  const Tensor y = a + b + a;
  y.backward({.gradient = cotangent, .retain_graph = true});
  y.backward({.gradient = cotangent});
  CHECK(distance(a.grad(), 4 * sg::ones(3)) == 0);
  CHECK(distance(b.grad(), 2 * sg::ones(3)) == 0);
  CHECK(distance(cotangent, sg::ones(3)) == 0);
}

TEST_CASE("the gradient of a split is no view of a tensor that the program holds") {
  const sg::Tensor x = sg::ones({4, 3}).requires_grad_();
  const sg::Tensor g = sg::ones({4, 3});
  sg::grad(sg::cat(sg::chunk(x, 2, 0), 0), {x}, {.grad_outputs = {g}})[0].zero_();
  CHECK(g.sum().item<double>() == 12);
}

TEST_CASE("a chain of 100,000 ops is walked and destroyed without recursion") {
  const Tensor x = sg::ones({}, {.device = sg::Device::cpu(), .requires_grad = true});
  Tensor y = x;
  for (int i = 0; i < 100000; ++i) y = y + x;
  y.backward();
  CHECK(x.grad().item<int>() == 100001);
}

TEST_CASE("the tenth derivative of a product is exact") {
  const Tensor x = sg::full({}, 0.3).requires_grad_();
  Tensor y = x * sg::exp(x);
  for (int order = 1; order <= 10; ++order) y = sg::grad(y, {x}, {.create_graph = true})[0];
  CHECK(y.item<double>() == Approx(10.3 * std::exp(0.3)).epsilon(1e-14));
}

TEST_CASE("a custom function is told what is needed, and gets zeros for an unused result") {
  std::vector<bool> needed;
  Tensors given;
  const sg::Function pair{.name = "pair",
                          .forward =
                              [](sg::FunctionContext&, const Tensors& x) {
                                return Tensors{x[0], 2 * x[1], x[0] > 0};
                              },
                          .backward =
                              [&](const sg::FunctionContext& context, const Tensors& g) {
                                needed = {context.needs_input_grad(0), context.needs_input_grad(1)};
                                given = g;
                                return Tensors{-g[0], {}};
                              }};
  const Tensor a = leaf(2, 1);
  const Tensors y = pair({a, leaf(3, 2)});
  CHECK(a.is_leaf());
  CHECK(!y[2].requires_grad());
  CHECK(distance(sg::grad(y[0].sum(), {a})[0], -sg::ones(2)) == 0);
  CHECK(needed == std::vector{true, false});
  CHECK(distance(given[1], sg::zeros(3)) == 0);
  CHECK(!given[2].defined());
}

TEST_CASE("a custom function's saved tensors are checked and released like any other") {
  const Tensor x = leaf(3, 1);
  const Tensor y = cube(right_slope)({x})[0].sum();
  const Tensor stale = cube(right_slope)({x})[0].sum();
  y.backward();
  CHECK(distance(x.grad(), 3 * x * x) == 0);
  CHECK_ERROR(y.backward(), "cube: an earlier backward pass released this graph");
  x.detach().add_(1);
  CHECK_ERROR(stale.backward(),
              "cube: its derivative needs a tensor of shape [3], which was written");
}

TEST_CASE("a custom function works inside a checkpoint") {
  const sg::Function f = cube(right_slope);
  const auto block = [&](const Tensor& x) { return sg::sin(f({sg::cos(x)})[0]); };
  CHECK_NOTHROW(sg::gradcheck([&](const Tensors& x) { return sg::checkpoint(block, x[0]); },
                              {leaf(3, 1)}, {.order = 3, .rtol = 1e-6}));
}

TEST_CASE("a custom function's mistakes are named") {
  const Tensor x = leaf(3, 1);
  const auto run = [&](const sg::Function& f) { f({x})[0].sum().backward(); };
  CHECK_ERROR(run(cube([](const Tensor& g, const Tensor&) { return g.sum(); })),
              "cube: backward gave a gradient of [] on");
  sg::Function f = cube(right_slope);
  f.backward = [](const sg::FunctionContext&, const Tensors&) { return Tensors{}; };
  CHECK_ERROR(run(f), "cube: backward gave 0 gradients for 1 inputs");
  f.backward = [](const sg::FunctionContext& c, const Tensors&) { return Tensors{c.saved(1)}; };
  CHECK_ERROR(run(f), "cube: there is no saved tensor 1");
  f.backward = nullptr;
  CHECK_ERROR(run(f), "cube: a Function needs both");

  f = cube([](const Tensor& g, const Tensor& square) { return 3 * g * square; });
  f.forward = [](sg::FunctionContext& context, const Tensors& in) {
    context.save_for_backward({in[0] * in[0]});
    return Tensors{context.saved(0) * in[0]};
  };
  CHECK(distance(sg::grad(f({x})[0].sum(), {x})[0], 3 * x * x) < 1e-15);
  CHECK_ERROR(check_to_order(f, 2), "cube: saved tensor 0 is neither an input nor a result");
  CHECK_NOTHROW(check_to_order(f, 1));
}

TEST_CASE("a custom function's saved parameter takes a claim", "[ranks]") {
  sg::World& world = testing::world();
  const Tensor w = leaf(8, 1);
  sg::shard({{"w", w}}, world, {.gather_budget = 1 << 20});
  const Tensor y = cube(right_slope)({w})[0].sum();
  world.barrier();  // which drops every gathered unit that nothing claims
  const auto gathers = world.stats().gathers;
  y.backward();
  world.barrier();
  CHECK(world.stats().gathers == gathers);
  CHECK(distance(w.grad(), 3 * sg::square(seeded(8, 1))) < 1e-14);
  world.barrier();
}

TEST_CASE("gradcheck finds the order at which a derivative goes wrong") {
  CHECK_NOTHROW(check_to_order(cube(right_slope), 4));
  const auto wrong = [](const Tensor& g, const Tensor& x) {
    return right_slope(g, x) * (1 + 0.1 * (sg::arange(3) == 2));
  };
  CHECK_ERROR(check_to_order(cube(wrong), 1), "at order 1, the slope in element 2 of input 0");

  const sg::Function constant =
      cube([](const Tensor& g, const Tensor& x) { return right_slope(g, x.detach()); });
  CHECK_NOTHROW(check_to_order(constant, 1));
  CHECK_ERROR(check_to_order(constant, 2), "at order 2, the slope in element 0 of input 0");

  const sg::Function unseeded =
      cube([](const Tensor& g, const Tensor& x) { return right_slope(2 * g - g.detach(), x); });
  CHECK_ERROR(check_to_order(unseeded, 2), "at order 2, the slope in a cotangent");

  // The tangent to 3 x² has the right value and slope, but no curvature.
  const sg::Function tangent = cube(
      [](const Tensor& g, const Tensor& x) { return 3 * g * x.detach() * (2 * x - x.detach()); });
  CHECK_NOTHROW(check_to_order(tangent, 2));
  CHECK_ERROR(check_to_order(tangent, 3), "at order 3");

  const sg::Function two_faced = cube([](const Tensor& g, const Tensor& x) {
    return right_slope(g, x) * (sg::is_grad_enabled() ? 2 : 1);
  });
  CHECK_ERROR(check_to_order(two_faced, 2), "with create_graph");
  CHECK_ERROR(check_to_order(cube([](const Tensor& g, const Tensor&) { return g * NAN; }), 1),
              "nan");

  const auto first = [](const Tensors& x) { return x[0]; };
  CHECK_ERROR(sg::gradcheck(first, {leaf(2, 1).to(sg::DType::Float32)}), "input 0 is float32");
  CHECK_ERROR(sg::gradcheck(first, {seeded(2, 1)}), "no input requires a gradient");
  CHECK_ERROR(sg::gradcheck(first, {leaf(2, 1)}, {.order = 0}), "order 0");
}

TEST_CASE("Jacobian products agree with the matrix, under NoGrad too") {
  const Tensor a = seeded({4, 3}, 1);
  const Tensor x = leaf(3, 2);
  const Tensor v = seeded(3, 3);
  const Tensor u = seeded(4, 4);
  const auto f = [&](const Tensor& t) { return sg::sin(a.matmul(t)); };
  const sg::NoGrad unrecorded;
  const Tensor j = sg::cos(a.matmul(x)).unsqueeze(1) * a;
  CHECK(distance(sg::jacobian(f, x), j) < 1e-15);
  CHECK(distance(sg::vjp(f, x, u).second, u.matmul(j)) < 1e-14);
  const auto [y, slope] = sg::jvp(f, x, v);
  CHECK(distance(slope, j.matmul(v)) < 1e-14);
  CHECK(distance(y, f(x)) == 0);
  CHECK(!y.requires_grad());
  CHECK(distance(sg::hvp([&](const Tensor& t) { return f(t).sum(); }, x, v).second,
                 a.t().matmul(-f(x) * a.matmul(v))) < 1e-14);
  CHECK(distance(sg::hvp([](const Tensor& t) { return t.sum(); }, x, v).second, sg::zeros(3)) == 0);
  CHECK(distance(sg::jvp([&](const Tensor&) { return u.clone(); }, x, v).second, sg::zeros(4)) ==
        0);
  CHECK(sg::jacobian([](const Tensor& t) { return t.slice(0, 0, 0); }, x).shape() ==
        sg::Dims{0, 3});
}

TEST_CASE("products over sharded parameters follow their formulas", "[ranks]") {
  sg::World& world = testing::world();
  const sg::Parameters p{
      {"w", leaf(5, 1)}, {"linear", leaf(2, 2)}, {"unused", leaf(3, 3)}, {"frozen", seeded(5, 4)}};
  sg::shard(p, world, {.unit_bytes = 0, .gather_budget = 0});
  const sg::Parameters v = sg::randn_like(p);
  const double scale = world.rank() + 1;
  const Tensor y = scale * sg::sin(p["w"]) * p["frozen"] + p["linear"].sum();
  const Tensor loss = y.sum();

  for (int repeat = 0; repeat < 2; ++repeat) {
    const sg::Parameters product = sg::hvp(loss, p, v);
    CHECK(product["w"].is_sharded());
    CHECK(distance(product["w"],
                   -(world.size() + 1) / 2.0 * sg::sin(p["w"]) * p["frozen"] * v["w"]) < 1e-14);
    CHECK(distance(product["linear"], sg::zeros(2)) == 0);
    CHECK(distance(product["unused"], sg::zeros(3)) == 0);
    CHECK(!product["frozen"].defined());
  }
  CHECK(distance(sg::jvp(y, p, v),
                 scale * sg::cos(p["w"]) * p["frozen"] * v["w"] + v["linear"].sum()) < 1e-14);
  CHECK(!p["w"].grad().defined());
  CHECK(to_string(p["w"]).ends_with("sharded, requires_grad)"));
  world.barrier();
}

TEST_CASE("anomaly mode names the op behind the first NaN") {
  const Tensor x = sg::from_vector<double>({0, 4}).requires_grad_();
  const auto masked_root = [&] { return sg::where(x > 0, sg::sqrt(x), 0).sum(); };
  CHECK(sg::any(sg::isnan(sg::grad(masked_root(), {x})[0])).item<bool>());
  {
    const sg::DetectAnomaly detect;
    CHECK_ERROR(sg::exp(sg::log(x - 1)), "log: it gave NaN in 1 of the elements of [2]");
    CHECK_ERROR(x + sg::full(2, NAN), "add: input 1, a tensor of shape [2], already holds a NaN");
    CHECK_ERROR(sg::exp(masked_root()).backward(),
                "sqrt: its derivative gave NaN in 1 of the elements of [2]");
    CHECK(!x.grad().defined());

    // This derivative writes straight into the sum of the gradient.
    const Tensor infinite = sg::full({1, 2}, INFINITY);
    CHECK_ERROR(sg::linear(x + 1, infinite).backward({.gradient = sg::zeros(1)}),
                "linear: its derivative gave NaN");

    const Tensor w = leaf({3, 2}, 1);
    const auto healthy = [&] {
      return sg::grad(sg::pow(x, x).norm() + sg::linear(x, w)[1] + w[0].sum(), {w, x})[0];
    };
    const Tensor checked = healthy();
    const sg::DetectAnomaly off(false);
    CHECK(distance(checked, healthy()) == 0);
  }
  CHECK(!sg::is_anomaly_enabled());
}
