// Whose tensor is it? The job's gets the mean of the ranks' gradients, and a rank's own gets its
// own. What could be either, or would let the ranks drift apart, is an error.

#include "tests/sharding/support/models.h"
#include "tests/support/scratch.h"

using namespace testing;

namespace {

/// Expects an error with these words if there are several ranks, and else none.
void check_refused(const std::string& words, const std::function<void()>& work) {
  CHECK_ERROR(work(), world().size() > 1 ? words : "nothing was thrown");
}

sg::Tensor fit(const sg::Tensor& w, int rank) { return mean_square(batch(0, rank).matmul(w) - 1); }

}  // namespace

TEST_CASE("stepping what was never sharded throws, unless it is meant", "[ranks]") {
  const Stack adapter(1);
  const sg::Parameters p = adapter.parameters();
  sg::optim::SGD sgd(p);
  sg::optim::LBFGS lbfgs(p, {.max_iter = 1});
  const auto backward = [&] {
    sg::Tensor loss = loss_of(adapter, 0, world().rank());
    loss.backward();
    return loss;
  };
  backward();
  const std::vector<std::function<void()>> steps{
      [&] { sgd.step(); },
      [&] { p[0].detach().flatten().mul_(0.9); },
      [&] { lbfgs.step(backward); },
      [&] { p.add_(p.grads(), -0.1); },
      [&] { sg::update_elementwise({p}, {p.grads()}, [](const auto& t) { t[0].sub_(t[1]); }); },
      [&] {
        const sg::NoGrad unrecorded;
        p[0] -= 0.1 * p[0].grad();
      }};
  for (const auto& step : steps) {
    const sg::Parameters before = p.clone();
    check_refused("trains but is not sharded", step);
    CHECK((distance(p, before) == 0) == (world().size() > 1));
    const sg::PerRank meant;
    step();
    CHECK(distance(p, before) > 0);
  }
  check_refused("'layers.0.weight'", steps.front());
}

TEST_CASE("unrolled steps give the unsharded metagradient", "[ranks]") {
  check_on_stack([](Stage& stage, const Stack& model) {
    const sg::Tensor lr = sg::full({}, 0.1).requires_grad_();
    sg::Parameters fast = model.parameters();
    for (int step = 0; step < 3; ++step) {
      const sg::Tensor loss = objective_of(stage, sg::with_parameters(model, fast), step);
      const sg::Parameters slopes = sg::grad(loss, fast, {.create_graph = true});
      for (auto& [name, w] : fast) w = w - lr * slopes[name];
    }
    const sg::Tensor loss = objective_of(stage, sg::with_parameters(model, fast), 3);
    stage.note("metagradient", sg::grad(loss, model.parameters(), {.retain_graph = true}));
    const sg::Tensor own = sg::grad(loss, {lr})[0];
    stage.note("for the rate", stage.sharded() ? world().all_reduce(own, sg::ReduceOp::Mean) : own);
  });
}

TEST_CASE("a view, a copy or an elementwise function of a parameter gets the mean", "[ranks]") {
  check_on_stack([](Stage& stage, const Stack& model) {
    const sg::Tensor w = model.layers[0].weight;
    const sg::Tensor v = model.layers[1].weight;
    objective_of(stage, model).backward();
    for (const sg::Tensor& made :
         {w.t(), w.slice(1, 0, 3), w.t().clone(), w.detach().requires_grad_(), sg::tanh(w) * v + 1,
          (2 * w).detach().requires_grad_(), model.parameters().clone()[0]}) {
      stage.note("gradient",
                 sg::grad(stage.objective([&](int rank) { return fit(made, rank); }), {made})[0]);
    }
  });
}

TEST_CASE("a tensor that could be the job's or a rank's needs .reduce", "[ranks]") {
  const Stack model(1);
  const sg::Tensor w = model.layers[0].weight;
  sg::shard(model.parameters(), world());
  const int rank = world().rank();
  for (const sg::Tensor& made :
       {w + seeded(w.shape(), 1), w.matmul(w.tanh()), sg::flip(w, 0), sg::layer_norm(w, w.size(1)),
        seeded(w.shape(), 1) + w.matmul(w), sg::cat(sg::chunk(w, 2)) * seeded(w.shape(), 2)}) {
    const auto slope = [&](std::optional<bool> reduce) {
      return sg::grad(fit(made, rank), {made}, {.reduce = reduce})[0];
    };
    check_refused(".reduce = false", [&] { slope({}); });
    const sg::Tensor mine = 2 * batch(0, rank).t().matmul(batch(0, rank).matmul(made) - 1) / 36;
    CHECK(distance(slope(false), mine) < 1e-12);
    CHECK(distance(slope(true), world().all_reduce(mine.detach(), sg::ReduceOp::Mean)) < 1e-12);
  }
  const sg::Tensor turned = seeded(w.shape(), 1).matmul(w);  // which looks like an activation
  const sg::Tensor own = sg::grad(fit(turned, rank), {turned})[0];
  CHECK(distance(sg::grad(fit(turned, rank), {turned}, {.reduce = true})[0],
                 world().all_reduce(own, sg::ReduceOp::Mean)) < 1e-12);
  const sg::Tensor scaled = w * (rank + 1);
  check_refused("must be the same", [&] { sg::grad(fit(scaled, rank), {scaled}); });
  const sg::Tensor copy = w.t().detach().clone().requires_grad_();
  fit(copy, rank).backward();
  check_refused("this rank's own gradient", [&] { copy.grad(); });
  world().barrier();
}

TEST_CASE("activations and inputs are a rank's own, with no meeting", "[ranks]") {
  const TiedModel model;
  sg::shard(model.parameters(), world());
  if (world().rank() == 0) {
    const sg::Tensor embedded = model.embedding(tokens(0));
    const sg::Tensor slope = sg::grad(model.loss(embedded, tokens(1)), {embedded})[0];
    const sg::Tensor adversarial = embedded.detach().clone().requires_grad_();
    model.loss(adversarial, tokens(1)).backward();
    CHECK(distance(adversarial.grad(), slope) < 1e-12);
    const sg::NoGrad unrecorded;
    adversarial += 0.1 * sg::sign(adversarial.grad());
  }
  world().barrier();
}

TEST_CASE("a gradient that one rank reads holds no later batch", "[ranks]") {
  const sg::Tensor w = sg::ones(40).requires_grad_();
  sg::shard({{"w", w}}, world());
  const bool fenced = GENERATE(false, true);
  w.sum().backward();
  if (fenced) world().barrier();
  if (world().rank() == 0 && fenced) CHECK(distance(w.grad(), sg::ones(40)) == 0);
  if (world().rank() == 0 && !fenced) check_refused("later batches", [&] { w.grad(); });
  if (fenced) world().barrier();
  (100 * w).sum().backward();
  CHECK_NOTHROW(world().barrier());
  CHECK(distance(w.grad(), sg::full(40, 101.0)) < 1e-12);
  world().barrier();
}

TEST_CASE("a plain tensor that differs between the ranks is saved only if that is meant",
          "[ranks]") {
  const SharedScratch folder;
  const Stack model(1);
  sg::Parameters state = model.parameters();
  sg::shard(state, world());
  state.add("seen", sg::full(3, 1.0 + world().rank()));
  check_refused("'seen' is not sharded and differs", [&] { sg::save(state, folder / "m"); });
  const sg::PerRank meant;
  sg::save(state, folder / "m");
  sg::load(state, folder / "m");
  CHECK(distance(state["seen"], sg::ones(3)) == 0);
}

TEST_CASE("vjp and hvp at a parameter give the mean, unless they are told not to", "[ranks]") {
  const Stack model(1);
  const sg::Tensor w = model.layers[0].weight;
  sg::shard(model.parameters(), world());
  const auto f = [](const sg::Tensor& at) { return fit(at.tanh(), world().rank()); };
  const sg::Tensor v = seeded(w.shape(), 1);
  const sg::Tensor own = sg::hvp(f, w, v, {.reduce = false}).second;
  CHECK(distance(sg::hvp(f(w), {{"w", w}}, {{"w", v}}, {.reduce = false})[0], own) < 1e-12);
  CHECK(distance(sg::hvp(f, w, v).second, world().all_reduce(own, sg::ReduceOp::Mean)) < 1e-12);
  const sg::Tensor mean = sg::grad(f(w), {w})[0];
  CHECK(distance(sg::vjp(f, w, sg::ones({})).second, mean) < 1e-12);
  world().barrier();
}

TEST_CASE("a checkpoint runs again under the PerRank that it first had", "[ranks]") {
  const Stack model(1);
  const sg::Tensor w = model.layers[0].weight;
  sg::shard(model.parameters(), world());
  const auto adapt = [](const sg::Tensor& from) {
    const sg::Tensor fast = from.tanh();
    return fast - sg::grad(fit(fast, world().rank()), {fast}, {.create_graph = true})[0];
  };
  std::vector<sg::Tensor> adapted;
  {
    const sg::PerRank meant;
    adapted = {adapt(w), sg::checkpoint(adapt, w)};
  }
  const sg::Tensor plain = sg::grad(adapted[0].square().sum(), {w})[0];
  const sg::Tensor recomputed = sg::grad(adapted[1].square().sum(), {w})[0];
  CHECK(distance(plain, recomputed) < 1e-12);
  world().barrier();
}

TEST_CASE("a rank's own statistics are not saved alone", "[ranks]") {
  const Scratch folder;
  const sg::nn::BatchNorm1d norm(2);
  norm(seeded({4, 2}, world().rank()));
  check_refused("differs between the ranks", [&] { sg::save(norm.buffers(), folder / "m"); });
}

TEST_CASE("a batch with some rows of a table added is an activation", "[ranks]") {
  const sg::Tensor table = seeded({8, 3}, 0).requires_grad_();
  sg::shard({{"table", table}}, world());
  const sg::Tensor h = seeded({4, 3}, world().rank()) + table.slice(0, 0, 4);
  CHECK(distance(sg::grad(h.square().sum(), {h})[0], 2 * h) < 1e-12);
  world().barrier();
}

TEST_CASE("vjp takes the mean when it is told to", "[ranks]") {
  const Stack model(1);
  sg::shard(model.parameters(), world());
  const sg::Tensor turned =
      seeded(model.layers[0].weight.shape(), 1).matmul(model.layers[0].weight);
  const auto f = [](const sg::Tensor& at) { return fit(at, world().rank()); };
  const sg::Tensor own = sg::vjp(f, turned, sg::ones({})).second;
  CHECK(distance(sg::vjp(f, turned, sg::ones({}), {.reduce = true}).second,
                 world().all_reduce(own, sg::ReduceOp::Mean)) < 1e-12);
}
