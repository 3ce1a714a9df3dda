// Ops on Parameters, whose results are sharded and in the graph.

#include "tests/sharding/support/stage.h"
#include "tests/support/testing.h"

using namespace testing;
using sg::Parameters;
using sg::Tensor;
using Tensors = std::vector<Tensor>;

namespace {

sg::nn::Sequential network(std::int64_t width) {
  return sg::nn::Sequential{
      sg::nn::Linear(3, width),     sg::tanh, sg::nn::Linear(width, width), sg::tanh,
      sg::nn::Linear(width, width), sg::tanh, sg::nn::Linear(width, 1)};
}

Tensor loss_of(Stage& stage, const sg::nn::Sequential& model, const Parameters& p, int seed) {
  return stage.objective([&](int rank) {
    return (sg::with_parameters(model, p)(seeded({2, 3}, 10 * seed + rank)) - 1).square().mean();
  });
}

}  // namespace

TEST_CASE("steps written in ops on Parameters have the unsharded derivatives", "[ranks]") {
  check_at_every_budget([](Stage& stage) {
    const sg::nn::Sequential model = network(9);
    model.parameters()["2.bias"].requires_grad_(false);
    stage.shard(model.parameters());
    const auto held_out = [&](const Tensor& lr) {
      Parameters p = model.parameters();
      for (int k = 0; k < 3; ++k) {
        p = p - lr * sg::grad(loss_of(stage, model, p, k), p, {.create_graph = true});
      }
      CHECK(p[0].is_sharded() == stage.sharded());
      CHECK(p["2.bias"].is_same(model.parameters()["2.bias"]));
      return loss_of(stage, model, p, 9);
    };
    const Tensor lr = sg::full(1, 0.1).requires_grad_();
    Tensor derivative = held_out(lr);
    for (int order = 1; order <= 3; ++order) {
      derivative = sg::grad(derivative, {lr}, {.create_graph = true})[0];
      stage.note("a derivative for the learning rate", derivative);
    }
    stage.note("for the first parameters", sg::grad(held_out(lr), model.parameters()));
    held_out(lr).backward();
    held_out(2 * lr).backward();
    stage.note("what backward leaves", model.parameters().grads());
    const auto slope = [&](const Tensor& at) { return sg::grad(held_out(at), {at})[0]; };
    stage.note("forward over reverse", sg::jvp(slope, lr, sg::ones(1)).second);
    stage.note("reverse over forward",
               sg::grad(sg::jvp(held_out, lr, sg::ones(1), {true}).second, model.parameters()));
  });
}

TEST_CASE("every op on Parameters is differentiable to third order, in both modes", "[ranks]") {
  check_at_every_budget([](Stage& stage) {
    const sg::nn::Sequential model = network(7);
    stage.shard(model.parameters());
    const Tensor c = sg::full({}, 0.7).requires_grad_();
    const Parameters v = sg::randn_like(model.parameters());
    const auto f = [&](const Parameters& p) {
      const std::vector<Parameters> both = sg::map_elementwise({p, v}, {c}, [](const Tensors& t) {
        return Tensors{sg::sin(t[0].mul_(t[2])) * t[1], sg::sqrt(t[0].square() * (t[1] > 0))};
      });
      const Parameters q = (1 - p * p + c) * both[0] / (c * 3) - (-both[1] - 0.1) * p.dot(p) / 50;
      return loss_of(stage, model, q, 0);
    };
    const Parameters p = model.parameters();
    Tensor loss = f(p);
    for (int order = 1; order <= 3; ++order) {
      const Parameters slopes = sg::grad(loss, p, {.create_graph = true});
      stage.note("gradient", slopes);
      loss = stage.objective(
          [&, overlap = slopes.dot(v)](int rank) { return sg::sin(overlap + rank); });
    }
    stage.note("H v",
               sg::jvp([&](const Parameters& at) { return sg::grad(f(at), at); }, p, v).second);
    stage.note("H v again", sg::hvp(f(p), p, v));
    const std::vector<Parameters> apart =
        sg::map_elementwise({p, v}, {}, [](const Tensors& t) { return t; });
    CHECK((apart[0][0].requires_grad() && !apart[1][0].requires_grad()));
    const Parameters doubled = 2 * p;
    const Tensor both = f(doubled);
    stage.note("for a result", sg::grad(both, doubled, {.retain_graph = true}));
    const Tensors slopes = sg::grad(both, {doubled[0], p[0]});
    stage.note("for a result and its operand", 2 * slopes[0] - slopes[1]);
  });
}

TEST_CASE("a rank's own gradients give it parameters of its own, with no meeting", "[ranks]") {
  const sg::nn::Sequential model = network(4);
  const Parameters p = model.parameters();
  sg::shard(p, world());
  const Parameters half = p / 2;
  if (world().rank() == 0) {
    const Tensor loss = sg::with_parameters(model, half)(seeded({2, 3}, 1)).sum();
    const Parameters own = sg::grad(loss, half, {.reduce = false});
    const Parameters fast = half - 0.1 * own;
    CHECK(!fast[0].is_sharded());
    CHECK(distance(fast[0], p[0] / 2 - 0.1 * own[0]) == 0);
  }
  if (world().size() == 1) return;
  CHECK_ERROR(sg::grad(half[0].sum(), p, {.allow_unused = true, .reduce = false}),
              "belong to all ranks");
  const Tensor region =
      sg::checkpoint([p](const Tensor& t) { return sg::sin((p / 2)[0] * t); }, sg::ones({}));
  CHECK_ERROR(
      sg::grad(region.sum(), p, {.create_graph = true, .allow_unused = true, .reduce = false}),
      "belong to all ranks");
  CHECK_ERROR(p * sg::full({}, 1.0 + world().rank()), "must be the same on every rank");
  CHECK_ERROR(p * world().rank(), "different meetings");
}

TEST_CASE("a recorded rule throws where it could give another result than on whole tensors",
          "[ranks][cpu]") {
  const Parameters p{{"w", seeded({40, 9}, 1).requires_grad_()}};
  sg::shard(p, world());
  const auto map = [&](const sg::TensorFunction& rule) {
    return sg::map_elementwise({p}, {},
                               [rule](const Tensors& t) { return Tensors{rule(t[0])}; })[0];
  };
  const Tensor lr = sg::ones({}).requires_grad_();
  const Tensor outside = sg::ones({});
  CHECK_ERROR(p * sg::ones(2), "is no number");
  CHECK_ERROR(map([](const Tensor& t) { return t - t.mean(); }), "not elementwise");
  CHECK_ERROR(map([](const Tensor& t) { return t / t.numel(); }), "another length");
  CHECK_ERROR(map([&](const Tensor& t) { return t * lr; }),
              "captures a tensor that is differentiated");
  CHECK_ERROR(map([&](const Tensor& t) { return t * outside.mul_(2); }), "which it was not given");
  CHECK_ERROR(map([](const Tensor& t) { return t.detach().mul_(2); }), "on a view");
  double factor = 2;
  const Parameters scaled = map([&](const Tensor& t) { return t * factor; });
  factor = 3;
  CHECK_ERROR(sg::grad(scaled[0].sum(), p), "has changed since");
  const Parameters noisy = map([](const Tensor& t) { return t * sg::randn_like(t); });
  CHECK(distance(sg::grad(noisy[0].sum(), p)[0] * p[0], noisy[0]) < 1e-14);
}
