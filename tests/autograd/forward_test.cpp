// Forward mode beside the rest of the engine. forward_ops_test.cpp tries each op.

#include "shardgrad/autograd/ops/parts/cross_entropy.h"
#include "tests/support/testing.h"

using namespace testing;
using sg::Tensor;
using Tensors = std::vector<Tensor>;

namespace {

Tensor leaf(const sg::Dims& shape, std::uint64_t seed) {
  return seeded(shape, seed).requires_grad_();
}

Tensor along(const sg::TensorFunction& f, const Tensor& x, const Tensor& v, bool recorded = false) {
  return sg::jvp(f, x, v, {.create_graph = recorded}).second;
}

/// A row's sum of unmixed second derivatives, by one pass for each.
Tensor by_loop(const sg::TensorFunction& f, const Tensor& points) {
  const Tensor x = points.detach().requires_grad_();
  const Tensor slope = sg::grad(f(x).sum(), {x}, {.create_graph = true})[0];
  Tensor sum = sg::zeros(x.size(0));
  for (std::int64_t k = 0; k < x.size(1); ++k) {
    sum = sum + sg::grad(slope.select(1, k).sum(), {x}, {.create_graph = true})[0].select(1, k);
  }
  return sum;
}

}  // namespace

TEST_CASE("the value of a jvp keeps its graph, and the tangent has one if that is asked for") {
  const Tensor w = leaf(3, 1);
  const Tensor x = seeded(3, 2);
  const Tensor v = seeded(3, 3);
  const auto f = [&](const Tensor& t) { return sg::sin(w * t); };
  const auto [y, tangent] = sg::jvp(f, x, v);
  CHECK(!tangent.requires_grad());
  CHECK(distance(sg::grad(y.sum(), {w})[0], x * sg::cos(w * x)) < 1e-15);
  CHECK(distance(sg::grad(along(f, x, v, true).sum(), {w})[0],
                 v * (sg::cos(w * x) - w * x * sg::sin(w * x))) < 1e-14);
  CHECK(!sg::jvp(sg::sin, x, v).first.requires_grad());
  along([](const Tensor& t) { return t; }, x, v).zero_();
  CHECK(distance(v, seeded(3, 3)) == 0);
}

TEST_CASE("nested levels keep their tangents apart") {
  const Tensor one = sg::ones({});
  // d/dx (x · d/dy (x + y)) is 1, and 2 if the levels are confused.
  const auto outer = [&](const Tensor& x) {
    return x * along([&](const Tensor& y) { return x + y; }, x, one);
  };
  CHECK(along(outer, one, one).item<double>() == 1);
  sg::TensorFunction f = [](const Tensor& x) { return sg::tanh(x) * x; };
  const Tensor x = sg::full({}, 0.3).requires_grad_();
  Tensor expected = f(x);
  for (int order = 1; order <= 4; ++order) {
    f = [f, one](const Tensor& t) { return along(f, t, one); };
    expected = sg::grad(expected, {x}, {.create_graph = true})[0];
    CHECK(distance(f(x), expected) < 1e-13);
  }
}

TEST_CASE("what reverse mode takes for a constant, or refuses, forward mode does too") {
  const Tensor x = seeded(3, 1);
  const Tensor v = seeded(3, 2);
  const auto stopped = [](const Tensor& t) {
    Tensor constant;
    {
      const sg::NoGrad unrecorded;
      constant = t.square();
    }
    return constant * t + t.detach();
  };
  CHECK(distance(along(stopped, x, v), x.square() * v) < 1e-15);
  const sg::NoGrad unrecorded;
  CHECK(distance(along(stopped, x, v), x.square() * v) < 1e-15);
  CHECK_ERROR(along([](const Tensor& t) { return sg::zeros(3).add_(t); }, x, v),
              "cannot be recorded");
  const auto backward = [](const Tensor& t) {
    const sg::EnableGrad recorded;
    t.sum().backward();
    return t;
  };
  CHECK_ERROR(along(backward, x, v), "call sg::grad");
}

TEST_CASE("checkpoints and the vocabulary loss agree in every order of the two modes") {
  const Tensor w = leaf({4, 4}, 1);
  const Tensor x = leaf({3, 4}, 2);
  const Tensor v = seeded({3, 4}, 3);
  const Tensor labels = sg::arange(3);
  const auto results = [&](bool saving) {
    const auto call = [saving](const sg::TensorFunction& g, const Tensor& t) {
      return saving ? sg::checkpoint(g, t) : g(t);
    };
    const auto f = [&](const Tensor& t) {
      sg::manual_seed(0);
      const auto inner = [=](const Tensor& h) {
        return sg::dropout(sg::tanh(h.matmul(w)), 0.2) * t;
      };
      const auto block = [=](const Tensor& h) { return sg::sin(call(inner, h)) + h; };
      return sg::detail::cross_entropy_by_blocks(call(block, call(block, t)), w, labels, {},
                                                 saving ? 4 : 100);
    };
    const auto slope = [&](const Tensor& t) {
      return sg::grad(f(t), {t}, {.create_graph = true})[0];
    };
    const auto plain_slope = [&](const Tensor& t) { return sg::grad(f(t), {t})[0]; };
    return Tensors{along(f, x, v), sg::grad(sg::jvp(f, x, v).first, {w})[0],
                   sg::grad(along(f, x, v, true), {w})[0], along(plain_slope, x, v),
                   sg::grad(along(slope, x, v, true).square().sum(), {w})[0]};
  };
  const Tensors expected = results(false);
  for (std::size_t i = 0; const Tensor& got : results(true)) {
    CHECK(distance(got, expected[i++]) < 1e-12);
  }
}

TEST_CASE("a Function's own rule gives its tangent, once unless it is trusted") {
  sg::Function sine{
      .name = "sine",
      .forward =
          [](sg::FunctionContext& context, const Tensors& in) {
            context.save_for_backward(in);
            return Tensors{sg::full(1, std::sin(in[0].item<double>()))};
          },
      .backward = [](const sg::FunctionContext& context,
                     const Tensors& g) { return Tensors{g[0] * context.saved(0).cos()}; }};
  sine.jvp = sine.backward;
  const auto f = [&](const Tensor& t) { return sine({t})[0]; };
  const Tensor x = sg::full(1, 0.7).requires_grad_();
  const Tensor one = sg::ones(1);
  const auto slope = [&](const Tensor& t) { return along(f, t, one); };
  const auto by_reverse = [&](const Tensor& t) { return sg::grad(f(t), {t})[0]; };
  CHECK(distance(slope(x), x.cos()) < 1e-15);
  CHECK_ERROR(along(slope, x, one), "differentiable only once");
  CHECK_ERROR(along(by_reverse, x, one), "differentiable only once");
  CHECK_ERROR(sg::grad(along(f, x, one, true), {x}), "differentiable only once");
  sine.trust_backward = true;
  CHECK(distance(along(slope, x, one), -x.sin()) < 1e-15);
  CHECK(distance(sg::laplacian(f, x).laplacian, -x.sin()) < 1e-15);
  sine.jvp = [](const sg::FunctionContext&, const Tensors&) { return Tensors{sg::ones(2)}; };
  CHECK_ERROR(slope(x), "sine: jvp gave a tangent of [2]");
}

TEST_CASE("collectives and batch norm across ranks have tangents", "[ranks]") {
  const Tensor x = leaf({3, 2}, 10 + world().rank());
  const Tensor v = seeded({3, 2}, 20 + world().rank());
  const sg::nn::BatchNorm1d norm(2, {.across = world()});
  const std::vector<sg::TensorFunction> collectives{
      [](const Tensor& t) { return world().all_reduce(t); },
      [](const Tensor& t) { return world().all_reduce(t, sg::ReduceOp::Mean); },
      [](const Tensor& t) { return world().all_reduce(t, sg::ReduceOp::Max); },
      [](const Tensor& t) { return world().all_gather(t); },

      [](const Tensor& t) {
        return sg::checkpoint([](const Tensor& h) { return sg::sin(world().all_reduce(h)); }, t);
      },
      [&](const Tensor& t) { return norm(t); }};
  for (std::size_t i = 0; i < collectives.size(); ++i) {
    CAPTURE(i);
    const auto f = [&](const Tensor& t) {
      const Tensor y = collectives[i](sg::sin(t));
      return (sg::sin(y) * seeded(y.shape(), world().rank())).sum();
    };
    // Reverse mode differentiates the sum of the ranks' losses.
    const Tensor slope = (sg::grad(f(x), {x}, {.create_graph = true})[0] * v).sum();
    const Tensor bent = sg::grad(slope, {x})[0];
    CHECK(distance(world().all_reduce(along(f, x, v)), world().all_reduce(slope.detach())) < 1e-12);
    CHECK(distance(sg::grad(along(f, x, v, true), {x})[0], bent) < 1e-11);
    CHECK(distance(along([&](const Tensor& t) { return sg::grad(f(t), {t})[0]; }, x, v), bent) <
          1e-11);
  }
  const auto from_one = [](const Tensor& t) {
    return world().all_reduce(world().rank() == 0 ? t : t.detach());
  };
  CHECK(distance(along(from_one, x, v), seeded({3, 2}, 20)) == 0);
  if (world().size() == 1) return;
  CHECK_ERROR(world().rank() == 0 ? along(collectives[0], x, v) : collectives[0](x),
              "different meetings");
}

TEST_CASE("a jvp keeps nothing of the ops that have run, and leaves nothing behind", "[cpu]") {
  const Tensor w = leaf({64, 64}, 1);
  const Tensor x = seeded({256, 64}, 2);
  const auto deep = [&](int depth) {
    return [&w, depth](Tensor h) {
      for (int i = 0; i < depth; ++i) h = sg::tanh(sg::layer_norm(h, 64).matmul(w));
      return h;
    };
  };
  const std::size_t before = sg::memory_stats().allocated_bytes;
  along(deep(3), x, x, true);
  CHECK(sg::memory_stats().allocated_bytes == before);
  const auto held = [](const Tensor& /*y*/) { return sg::memory_stats().allocated_bytes; };
  const std::size_t plain = held(deep(8)(x));
  CHECK(held(Tensor(sg::jvp(deep(8), x, x).first)) <= plain + 3 * sizeof(double) * x.numel());
  const sg::NoGrad unrecorded;
  CHECK(rise_of([&] { along(deep(32), x, x); }) == rise_of([&] { along(deep(2), x, x); }));
}

TEST_CASE("a Laplacian is that of each row, and trains sharded parameters", "[ranks]") {
  const sg::nn::Sequential net{sg::nn::Linear(3, 8), sg::tanh, sg::nn::LayerNorm(8),
                               sg::nn::Linear(8, 8), sg::gelu, sg::nn::Linear(8, 1)};
  sg::shard(net.parameters(), world(), {.unit_bytes = 0, .gather_budget = 0});
  const auto f = [&](const Tensor& x) {
    return sg::checkpoint(net, 2 * x - 1).squeeze(1) * x.square().sum(1) +
           sg::pow(x.select(1, 0).exp(), x.select(1, 1));
  };
  const Tensor x = seeded({5, 3}, world().rank());
  const sg::Laplacian got = sg::laplacian(f, x);
  const Tensor expected = by_loop(f, x);
  CHECK(distance(got.value, f(x)) == 0);
  CHECK(distance(got.gradient, sg::vjp(f, x, sg::ones(5)).second) < 1e-12);
  CHECK(distance(got.laplacian, expected) < 1e-11);
  CHECK(distance(sg::grad(got.laplacian.square().sum(), net.parameters()),
                 sg::grad(expected.square().sum(), net.parameters())) < 1e-9);
}

TEST_CASE("a Laplacian takes any shape of row and of result, and refuses to mix rows") {
  const Tensor x = seeded({4, 2, 3}, 1);
  const sg::Laplacian cubes = sg::laplacian([](const Tensor& t) { return t.pow(3).sum(2); }, x);
  CHECK(cubes.gradient.shape() == sg::Dims{4, 2, 2, 3});
  CHECK(distance(cubes.gradient.sum(1), 3 * x.square()) < 1e-14);
  CHECK(distance(cubes.laplacian, 6 * x.sum(2)) < 1e-14);
  CHECK(distance(sg::laplacian([](const Tensor&) { return sg::ones(4); }, x).laplacian,
                 sg::zeros(4)) == 0);
  CHECK(sg::laplacian(sg::sin, sg::zeros({0, 2})).gradient.shape() == sg::Dims{0, 2, 2});
  CHECK_ERROR(sg::laplacian([](const Tensor& t) { return t - t.mean(0); }, x),
              "mean may mix the rows");
  CHECK_ERROR(sg::laplacian(sg::nn::BatchNorm1d(2), x), "batch_norm may mix the rows");
  const Tensor square = seeded({4, 4}, 2);
  for (const sg::TensorFunction& f : std::vector<sg::TensorFunction>{
           [&](const Tensor& t) { return square.matmul(t); },
           [](const Tensor& t) { return sg::linear(t, t); },
           [&](const Tensor& t) { return sg::linalg::solve(square, t); }}) {
    CHECK_ERROR(sg::laplacian(f, seeded({4, 3}, 3)), "may mix the rows");
  }
  const auto by_columns = [&](const Tensor& t) { return square.matmul(t.t()).sin().sum(0); };
  CHECK(distance(sg::laplacian(by_columns, square).laplacian, by_loop(by_columns, square)) < 1e-12);
  const auto of_slopes = [](const Tensor& t) { return sg::grad(t.pow(4).sum(), {t})[0].sum(1); };
  CHECK(distance(sg::laplacian(of_slopes, square).laplacian, 24 * square.sum(1)) < 1e-12);
  CHECK(sg::laplacian(sg::nn::Linear(2, 1), sg::zeros({0, 2})).laplacian.requires_grad());
  CHECK_ERROR(sg::laplacian([](const Tensor& t) { return t[0]; }, x),
              "a value or more for each row");
}

TEST_CASE("a Laplacian takes under half the memory of a pass for each direction", "[cpu][large]") {
  const sg::nn::Sequential net{sg::nn::Linear(50, 64), sg::tanh, sg::nn::Linear(64, 64), sg::tanh,
                               sg::nn::Linear(64, 64), sg::tanh, sg::nn::Linear(64, 1)};
  const Tensor x = seeded({64, 50}, 1);
  CHECK(2 * rise_of([&] { sg::laplacian(net, x).laplacian.sum().backward(); }) <
        rise_of([&] { by_loop(net, x).sum().backward(); }));
}
