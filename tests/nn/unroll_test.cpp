// Differentiating through an optimizer's steps.

#include "tests/support/fixtures.h"
#include "tests/support/testing.h"

using namespace testing;
using sg::Parameters;
using sg::Tensor;
using Tensors = std::vector<Tensor>;
namespace optim = sg::optim;

namespace {

/// cos(first + 1), cos(first + 2) and so on, as in scripts/dev/make_metagradient_fixtures.py.
Tensor waves(const sg::Dims& shape, double first) {
  return sg::cos((sg::arange(sg::zeros(shape).numel()) + (first + 1)).square()).reshape(shape);
}

Parameters small_model() {
  const Parameters p{{"w", waves({5, 3}, 0)}, {"b", waves(5, 20)}, {"out", waves(5, 30)}};
  p.requires_grad_();
  return p;
}

/// Each of 12 rows has a weight. With `shared`, a rank takes only its own rows.
Tensor loss_at(const Parameters& p, std::int64_t step, const Tensor& weights, bool shared) {
  const auto own = [&](const Tensor& t) {
    return shared ? t.slice(0, world().rank(), 12, world().size()) : t;
  };
  const Tensor x = own(waves({12, 3}, 100.0 + 36.0 * static_cast<double>(step)));
  const Tensor y = sg::tanh(sg::linear(x, p["w"], p["b"])).matmul(p["out"]);
  return (own(weights) * (y - x.sum(1)).square()).mean();
}

struct Signum : optim::Optimizer {
  explicit Signum(const Parameters& p) {
    add_group(p, {.lr = 0.05, .state = {"mean"}, .options = {{"beta", 0.9}}});
  }
  void apply(const Update& u) const override {
    u.state[0].lerp_(u.gradient, 1 - u.option("beta"));
    u.weight.add_(sg::tanh(u.state[0]), -u.lr);
  }
};

using Make = std::function<std::shared_ptr<optim::Optimizer>(const Parameters&)>;
template <class T, class... Options>
Make maker(Options... options) {
  return [=](const Parameters& p) { return std::make_shared<T>(p, options...); };
}

}  // namespace

TEST_CASE("metagradients through 20 steps of SGD and of AdamW are PyTorch's", "[ranks]") {
  for (int group = 1; group <= world().size(); ++group) {
    for (const bool adam : {false, true}) {
      if (world().size() % group != 0) continue;
      CAPTURE(group, adam);
      const Parameters p = small_model();
      sg::shard(p, world(), {.unit_bytes = 0, .group_size = group});
      const auto optimizer = adam ? maker<optim::AdamW>()(p)
                                  : maker<optim::SGD>(optim::SGDOptions{.momentum = 0.9})(p);
      const Tensors knobs{sg::linspace(0.05, 0.01, 20).requires_grad_(),
                          sg::full({}, 0.8).requires_grad_(), sg::full({}, 0.1).requires_grad_(),
                          sg::ones(12).requires_grad_()};
      const Parameters trained = optimizer->unroll(
          20,
          [&](const Parameters& at, std::int64_t step) {
            return loss_at(at, step, knobs[3], true);
          },
          {{"lr", knobs[0]}, {adam ? "beta1" : "momentum", knobs[1]}, {"weight_decay", knobs[2]}});
      CHECK(trained[0].is_sharded());
      const Tensor held_out = loss_at(trained, 50, sg::ones(12), true);
      held_out.backward();
      Tensors got{world().all_reduce(held_out.detach(), sg::ReduceOp::Mean), knobs[0].grad(),
                  knobs[1].grad(), knobs[2].grad(),
                  world().all_reduce(knobs[3].grad(), sg::ReduceOp::Mean)};
      for (const Tensor& slope : p.grads().tensors()) got.push_back(slope);
      const Tensors expected = fixture("metagradients.tsv", adam ? "AdamW" : "SGD");
      for (std::size_t i = 0; i < got.size(); ++i) CHECK(distance(got[i], expected[i]) < 1e-10);
    }
  }
}

TEST_CASE("every elementwise optimizer unrolls to its own steps, and to their slopes", "[ranks]") {
  const std::vector<std::pair<Make, std::string>> optimizers{
      {maker<optim::SGD>(optim::SGDOptions{.lr = 0.05, .momentum = 0.5, .nesterov = true}),
       "momentum"},
      {maker<optim::Adam>(optim::AdamOptions{.lr = 0.05, .weight_decay = 0.1}), "beta2"},
      {maker<optim::Lion>(optim::LionOptions{.lr = 0.05}), "weight_decay"},
      {maker<optim::RMSprop>(optim::RMSpropOptions{.momentum = 0.5, .centered = true}), "0.alpha"},
      {maker<Signum>(), "beta"}};
  for (const auto& entry : optimizers) {
    CAPTURE(entry.second);
    Parameters p = small_model();
    // Most rows of the table never have a gradient, and at some steps none has.
    p.add("table", waves({4, 2}, 40).requires_grad_());
    p.add("unused", waves(2, 50).requires_grad_());
    sg::shard(p, world());
    const auto loss = [](const Parameters& at, std::int64_t step) {
      const Tensor plain = loss_at(at, step, sg::ones(12), true);
      return step % 3 == 1 ? plain : plain * sg::cos(at["table"][1]).sum();
    };
    const auto optimizer = entry.first(p);
    const auto take = [&](std::int64_t step) {
      optimizer->zero_grad();
      loss(p, step).backward();
      optimizer->step();
    };
    take(0);
    const auto held_out = [&](const Tensor& knob) {
      const Parameters trained =
          optimizer->unroll(5, loss, {{"lr", 0.1 * knob}, {entry.second, knob}});
      return world().all_reduce(loss(trained, 9), sg::ReduceOp::Mean);
    };
    const Tensor knob = sg::full({}, 0.6).requires_grad_();
    const auto slope_at = [&](const Tensor& at) { return sg::grad(held_out(at), {at})[0]; };
    const Tensor slope = slope_at(knob);
    CHECK(distance(slope, (held_out(knob + 1e-6) - held_out(knob - 1e-6)) / 2e-6) < 1e-6);
    CHECK(distance(sg::jvp(held_out, knob, sg::ones({})).second, slope) < 1e-10);
    const Tensor bend =
        sg::grad(sg::grad(held_out(knob), {knob}, {.create_graph = true})[0], {knob})[0];
    CHECK(distance(bend, (slope_at(knob + 1e-6) - slope_at(knob - 1e-6)) / 2e-6) < 1e-5);
    CHECK(distance(sg::jvp(slope_at, knob, sg::ones({})).second, bend) < 1e-9);
    CHECK(distance(sg::grad(sg::jvp(held_out, knob, sg::ones({}), {true}).second, {knob})[0],
                   bend) < 1e-9);

    const Parameters trained = optimizer->unroll(5, loss);
    for (std::int64_t step = 0; step < 5; ++step) take(step);
    CHECK(distance(trained, p) < 1e-12);
    CHECK_ERROR(sg::grad(loss(trained, 0), p, {.allow_unused = true}), "written after the call");
  }
}

TEST_CASE("bfloat16 parameters unroll with their master copies", "[cpu]") {
  const Parameters p{{"w", waves(50, 0).to(sg::DType::BFloat16).requires_grad_()}};
  optim::SGD optimizer(p, {.lr = 1e-3, .momentum = 0.5});
  const auto loss = [](const Parameters& at, std::int64_t) { return at[0].square().sum(); };
  const auto take = [&] {
    optimizer.zero_grad();
    loss(p, 0).backward();
    optimizer.step();
  };
  take();
  const Parameters trained = optimizer.unroll(20, loss);
  CHECK(distance(sg::grad(trained[0].sum(), p)[0], sg::full(50, 0.926)) < 0.01);
  for (int step = 0; step < 20; ++step) take();
  CHECK(distance(trained, p) == 0);
}

TEST_CASE("replayed steps draw the same numbers, and find what the loss captures") {
  const Parameters p = small_model();
  const optim::SGD optimizer(p, {.lr = 0.05});
  const Tensor logits = waves(12, 60).requires_grad_();
  const auto slopes = [&](bool by_hand) {
    sg::manual_seed(1);
    const Tensor weights = logits.softmax(0);
    const auto loss = [&](const Parameters& at, std::int64_t step) {
      const auto dropped = [&](const Tensor& w) { return sg::dropout(w, 0.3) + logits.square(); };
      return loss_at(at, step, sg::checkpoint(dropped, weights), false) + (at - p).dot(at - p);
    };
    Parameters trained = by_hand ? p : optimizer.unroll(7, loss);
    for (int step = 0; by_hand && step < 7; ++step) {
      const Parameters at = 1 * trained;
      trained = at - 0.05 * sg::grad(loss(at, step), at, {.create_graph = true});
    }
    return sg::grad(loss_at(trained, 50, sg::ones(12), false), {logits, p[0]});
  };
  const Tensors expected = slopes(true);
  for (std::size_t i = 0; const Tensor& got : slopes(false)) {
    CHECK(distance(got, expected[i++]) < 1e-12);
  }
}

TEST_CASE("steps on tangents and Laplacians unroll, in a checkpoint too", "[ranks]") {
  const Parameters p = small_model();
  sg::shard(p, world());
  optim::SGD optimizer(p, {.lr = 0.01});
  const Tensor x = waves({4, 3}, 70 + world().rank());
  const auto loss = [x](const Parameters& at, std::int64_t /*step*/) {
    const auto f = [&](const Tensor& t) {
      return sg::tanh(sg::linear(t, at["w"], at["b"])).matmul(at["out"]);
    };
    const auto [y, tangent] = sg::jvp(f, x, x, {.create_graph = true});
    return (sg::laplacian(f, x).laplacian + y * tangent).sin().mean();
  };
  const auto last_loss = [&](const Tensor& k) {
    return world().all_reduce(loss(optimizer.unroll(3, loss, {{"lr", k.exp()}}), 0),
                              sg::ReduceOp::Mean);
  };
  const Tensor k = sg::full({}, -5.0).requires_grad_();
  const Tensor expected = (last_loss(k + 1e-6) - last_loss(k - 1e-6)) / 2e-6;
  CHECK(distance(sg::grad(last_loss(k), {k})[0], expected) < 1e-7);
  CHECK(distance(sg::grad(sg::checkpoint(last_loss, k), {k})[0], expected) < 1e-7);
  const Parameters trained = optimizer.unroll(3, loss);
  for (int step = 0; step < 3; ++step) {
    optimizer.zero_grad();
    loss(p, step).backward();
    optimizer.step();
  }
  CHECK(distance(trained, p) < 1e-12);
}

TEST_CASE("unroll throws for what it cannot differentiate") {
  const Parameters p = small_model();
  const Tensor lr = sg::full({}, 0.1).requires_grad_();
  const auto loss = [](const Parameters& at, std::int64_t step) {
    return loss_at(at, step, sg::ones(12), false);
  };
  const optim::SGD sgd(p);
  CHECK_ERROR(sgd.unroll(2, loss, {{"beta1", lr}}), "no option 'beta1'; its first group has 'lr'");
  CHECK_ERROR(sgd.unroll(2, loss, {{"lr", sg::ones(3)}}), "one for each of the 2 steps");
  CHECK_ERROR(sgd.unroll(2, loss, {{"momentum", lr}}), "keeps no velocity");
  CHECK_ERROR(sgd.unroll(2, loss, {{"nesterov", sg::ones({})}}), "would have no effect");
  CHECK_ERROR(sgd.unroll(-1, loss), "cannot be -1 steps");
  CHECK_ERROR(optim::Muon({{"w", p["w"]}}).unroll(2, loss), "not elementwise");
  const Parameters orphan = optim::SGD(p).unroll(2, loss);
  CHECK_ERROR(sg::grad(orphan[0].sum(), p), "must outlive the graph");
  std::int64_t next = 0;
  const Parameters drifting =
      sgd.unroll(2, [&](const Parameters& at, std::int64_t) { return loss(at, next++); });
  CHECK_ERROR(sg::grad(drifting[0].sum(), p), "choose each batch by its step");
  Tensor factor = lr.exp();
  const Tensor tiny = sg::full({}, 1e-12);
  const auto scaled = [&](const Parameters& at, std::int64_t step) {
    return factor * loss(at, step) + tiny;
  };
  const Parameters rebound = sgd.unroll(2, scaled);
  factor = lr.exp();
  CHECK_ERROR(sg::grad(rebound[0].sum(), {lr}), "has been assigned to");
  const Parameters stale = sgd.unroll(2, scaled);
  tiny.mul_(2);
  CHECK_ERROR(sg::grad(stale[0].sum(), {lr}), "which the loss read, has since been written");
  struct ByDouble : optim::Optimizer {
    explicit ByDouble(const Parameters& parameters) { add_group(parameters, {}); }
    void apply(const Update& u) const override { u.weight.add_(u.gradient, -std::tanh(u.lr)); }
  };
  const ByDouble by_double(p);
  CHECK(by_double.unroll(2, loss, {{"lr", lr.detach()}})[0].requires_grad());
  CHECK_ERROR(by_double.unroll(2, loss, {{"lr", lr}}), "uses a hyperparameter as a double");
}

TEST_CASE("unrolled steps take a rank's share of memory, and a logarithm of their number",
          "[ranks][cpu][large]") {
  const auto peak = [](std::int64_t steps, bool sharded, bool by_hand) {
    const sg::PerRank alone;
    world().barrier();
    return static_cast<double>(rise_of([&] {
      Parameters p;
      for (int i = 0; i < 24; ++i) {
        p.add(std::to_string(i), (0.1 * seeded({96, 96}, i)).requires_grad_());
      }
      if (sharded) sg::shard(p, world(), {.unit_bytes = 0});
      const auto loss = [](const Parameters& at, std::int64_t step) {
        Tensor h = seeded({1, 96}, step);
        for (const auto& [name, w] : at) h = sg::tanh(h.matmul(w));
        return h.square().sum();
      };
      const Tensor lr = sg::full({}, 0.01).requires_grad_();
      const optim::AdamW optimizer(p);
      Parameters trained = by_hand ? p : optimizer.unroll(steps, loss, {{"lr", lr}});
      for (int step = 0; by_hand && step < steps; ++step) {
        trained = trained - lr * sg::grad(loss(trained, step), trained, {.create_graph = true});
      }
      sg::grad(loss(trained, 99), {lr});
    }));
  };
  if (world().size() == 1) {
    // A state has the weights and two moments, and four times the steps need two states more.
    CHECK(peak(16, true, false) - peak(4, true, false) < 2.5 * 3 * 24 * 96 * 96 * sizeof(double));
  }
  if (world().size() != 4) return;
  CHECK(peak(20, true, true) <= 0.4 * peak(20, false, true));
  CHECK(peak(20, true, false) <= 0.4 * peak(20, false, false));
}
