#include <cmath>

#include "tests/support/fixtures.h"
#include "tests/support/scratch.h"

namespace {

namespace optim = sg::optim;
using sg::Tensor;
using testing::distance;

constexpr auto kWolfe = optim::LineSearch::StrongWolfe;

/// The problem of scripts/dev/make_op_fixtures.py. With a World, the ranks share out its four rows.
struct Problem {
  explicit Problem(sg::World* world) {
    if (world == nullptr) return;
    sg::shard(parameters, *world);
    x = x.slice(0, world->rank(), 4, world->size());
    ranks = world->size();
  }

  Tensor closure() const {
    const Tensor& weight = parameters["weight"];
    const Tensor error =
        sg::linear(x, weight, parameters["bias"]).tanh() - x.slice(1, 0, 2).square();
    Tensor loss = error.square().sum() * ranks / 8 + 0.01 * weight.pow(4).sum();
    loss.backward();
    return loss;
  }

  template <class Optimizer>
  Tensor trajectory(Optimizer optimizer) const {
    std::vector<Tensor> steps;
    for (int step = 0; step < 20; ++step) {
      if constexpr (std::is_same_v<Optimizer, optim::LBFGS>) {
        optimizer.step([&] { return closure(); });
      } else {
        optimizer.zero_grad();
        closure();
        optimizer.step();
      }
      steps.push_back(sg::cat({parameters["weight"].flatten(), parameters["bias"]}).detach());
    }
    return sg::stack(steps);
  }

  Tensor x = sg::sin(5 * sg::linspace(-1, 1, 12).reshape({4, 3}));
  sg::Parameters parameters{{"weight", sg::linspace(-1, 0.5, 6).reshape({2, 3}).requires_grad_()},
                            {"bias", sg::linspace(0.25, 0.5, 2).requires_grad_()}};
  int ranks = 1;
};

template <class Optimizer, class Options>
void follows(sg::World* world, const char* key, const Options& options) {
  INFO(key);
  const Problem problem(world);
  const sg::Parameters trained = std::is_same_v<Optimizer, optim::Muon>
                                     ? sg::Parameters{{"weight", problem.parameters[0]}}
                                     : problem.parameters;
  CHECK(distance(problem.trajectory(Optimizer(trained, options)),
                 testing::fixture("optimizers.tsv", key)[0]) < 1e-9);
}

void all_follow(sg::World* world) {
  using optim::AdamOptions, optim::LBFGSOptions, optim::SGDOptions;
  follows<optim::SGD>(world, "sgd", SGDOptions{.lr = 0.3});
  follows<optim::SGD>(world, "momentum", SGDOptions{.lr = 0.1, .momentum = 0.9, .dampening = 0.2});
  follows<optim::SGD>(
      world, "nesterov",
      SGDOptions{.lr = 0.1, .momentum = 0.8, .weight_decay = 0.1, .nesterov = true});
  follows<optim::Adam>(world, "adam", AdamOptions{.lr = 0.05});
  follows<optim::Adam>(
      world, "adam with decay",
      AdamOptions{.lr = 0.05, .betas = {0.8, 0.9}, .eps = 1e-3, .weight_decay = 0.1});
  follows<optim::AdamW>(world, "adamw", AdamOptions{.lr = 0.05});
  follows<optim::RMSprop>(world, "rmsprop", optim::RMSpropOptions{.lr = 0.02});
  follows<optim::RMSprop>(
      world, "rmsprop with all",
      optim::RMSpropOptions{
          .alpha = 0.9, .eps = 1e-3, .weight_decay = 0.1, .momentum = 0.5, .centered = true});
  follows<optim::Lion>(world, "lion",
                       optim::LionOptions{.lr = 0.03, .betas = {0.8, 0.9}, .weight_decay = 0.1});
  follows<optim::Muon>(world, "muon", optim::MuonOptions{.lr = 0.05});
  follows<optim::Muon>(world, "muon with all",
                       optim::MuonOptions{.lr = 0.1,
                                          .nesterov = false,
                                          .ns_steps = 3,
                                          .adjust_lr_fn = optim::MuonScale::MatchRmsAdamW});
  follows<optim::LBFGS>(world, "lbfgs",
                        LBFGSOptions{.lr = 0.2, .max_iter = 2, .max_eval = 5, .history_size = 3});
  for (const auto& [key, lr] :
       {std::pair("wolfe", 1.0), {"wolfe from too far", 20}, {"wolfe from too near", 0.003}}) {
    follows<optim::LBFGS>(
        world, key,
        LBFGSOptions{.lr = lr, .max_iter = 1, .max_eval = 10, .line_search_fn = kWolfe});
  }
}

std::function<Tensor()> closure_of(const std::function<Tensor()>& loss_of) {
  return [loss_of] {
    Tensor loss = loss_of();
    loss.backward();
    return loss;
  };
}

}  // namespace

TEST_CASE("the optimizers follow PyTorch's for 20 steps") { all_follow(nullptr); }

TEST_CASE("the optimizers follow PyTorch's for 20 steps on sharded parameters", "[ranks]") {
  all_follow(&testing::world());
  testing::world().barrier();
}

TEST_CASE("L-BFGS descends Rosenbrock's valley, and leaves the rest alone", "[ranks]") {
  const Tensor x = sg::from_vector<double>({-1.2, 1}).requires_grad_();
  const sg::Parameters p{
      {"x", x}, {"unused", sg::ones(3).requires_grad_()}, {"frozen", sg::full({}, 100.0)}};
  sg::shard(p, testing::world());
  optim::LBFGS optimizer(p, {.max_iter = 100, .tolerance_change = 0, .line_search_fn = kWolfe});
  const Tensor first = optimizer.step(closure_of(
      [&] { return (1 - x[0]).square() + p["frozen"] * (x[1] - x[0].square()).square(); }));
  CHECK(first.item<double>() == Approx(24.2));
  CHECK(distance(x, sg::ones(2)) < 1e-6);
  CHECK(distance(p["unused"], sg::ones(3)) == 0);
  CHECK(p["frozen"].item<double>() == 100);
  testing::world().barrier();
}

TEST_CASE("L-BFGS backs away from a step that leaves the loss's domain") {
  const Tensor x = sg::full({}, 5.0).requires_grad_();
  const auto closure = closure_of([&] { return x - sg::log(x); });
  optim::LBFGS({{"x", x}}, {.lr = 100, .max_iter = 100, .line_search_fn = kWolfe}).step(closure);
  CHECK(x.item<double>() == Approx(1).margin(1e-4));
  x.detach().fill_(5);
  CHECK_ERROR(optim::LBFGS({{"x", x}}, {.lr = 100}).step(closure), "LBFGS: the loss is");
}

TEST_CASE("L-BFGS does not move a parameter that was frozen between steps") {
  const Problem problem(nullptr);
  optim::LBFGS optimizer(problem.parameters, {.max_iter = 3, .line_search_fn = kWolfe});
  const auto closure = [&] { return problem.closure(); };
  optimizer.step(closure);
  const Tensor bias = problem.parameters["bias"].requires_grad_(false).clone();
  const auto before = optimizer.step(closure).item<double>();
  CHECK(distance(problem.parameters["bias"], bias) == 0);
  CHECK(closure().item<double>() < before);
}

TEST_CASE("L-BFGS resumes from its saved history, on any ranks", "[ranks]") {
  const testing::SharedScratch folder;
  const optim::LBFGSOptions options{.lr = 0.2, .max_iter = 2, .max_eval = 5, .history_size = 3};
  const Tensor expected = testing::fixture("optimizers.tsv", "lbfgs")[0];
  const Problem problem(&testing::world());
  optim::LBFGS first(problem.parameters, options);
  const auto state_of = [](const Problem& of, optim::LBFGS& optimizer) {
    sg::Parameters state;
    state.add("model", of.parameters);
    state.add("optimizer", optimizer.state_dict());
    return state;
  };
  // The set is taken before there is any history, and the history then wraps round.
  const sg::Parameters state = state_of(problem, first);
  for (int steps = 0; steps < 5; ++steps) {
    sg::save(state, folder / "run");
    const Problem resumed(steps % 2 == 0 ? &testing::world() : nullptr);
    optim::LBFGS second(resumed.parameters, options);
    sg::load(state_of(resumed, second), folder / "run");
    const sg::PerRank meant;
    for (int more = 0; more < 2; ++more) second.step([&] { return resumed.closure(); });
    CHECK(distance(resumed.parameters["bias"], expected[steps + 1].slice(0, 6)) < 1e-9);
    first.step([&] { return problem.closure(); });
    if (steps == 0) sg::save(state, folder / "early");
  }

  sg::load(state_of(problem, first), folder / "early");
  const sg::Parameters counts = first.state_dict().clone();
  first.step([&] { return problem.closure(); });
  CHECK(distance(problem.parameters["bias"], expected[1].slice(0, 6)) < 1e-9);
  first.state_dict().copy_(counts);
  CHECK_ERROR(first.step([&] { return problem.closure(); }), "only a part of it was restored");
}

TEST_CASE("L-BFGS names what it cannot work with") {
  const Tensor x = sg::ones(2).requires_grad_();
  const sg::Parameters p{{"x", x}};
  CHECK_ERROR(optim::LBFGS(sg::Parameters()), "LBFGS: there are no parameters");
  CHECK_ERROR(optim::LBFGS(p, {.history_size = 0}), "history_size 0");
  CHECK_ERROR(optim::LBFGS(p).step([&] { return x.sum(); }), "call backward() in the closure");
  CHECK_ERROR(optim::LBFGS(p).step([&] { return 2 * x; }),
              "the closure gave a tensor of shape [2]");
  const Tensor narrow = x.detach().to(sg::DType::BFloat16).requires_grad_();
  CHECK_ERROR(optim::LBFGS({{"w", narrow}}).step([&] { return narrow.sum(); }), "'w' is bfloat16");
}

TEST_CASE("an optimizer of nothing does not pass for one that trains") {
  CHECK_ERROR(optim::SGD(sg::Parameters()).step(), "optimizer step: there are no parameters");
}

TEST_CASE("a group takes from the first whatever it does not set") {
  // Each step's gradient is the weight itself, so every option leaves its mark.
  const auto train = [](sg::optim::Optimizer& optimizer, const sg::Tensor& weight) {
    for (int step = 0; step < 3; ++step) {
      optimizer.zero_grad();
      (weight.square().sum() / 2).backward();
      optimizer.step();
    }
    return weight;
  };
  const auto fresh = [] { return sg::Parameters{{"w", testing::seeded({3}, 1).requires_grad_()}}; };

  const sg::Parameters alone = fresh(), grouped = fresh();
  sg::optim::AdamW adam(alone, {.lr = 0.3, .betas = {0.5, 0.6}, .eps = 0.1, .weight_decay = 0});
  sg::optim::AdamW adams(fresh(), {.lr = 0.3, .betas = {0.5, 0.6}, .eps = 0.1, .weight_decay = 1});
  adams.add_param_group(grouped, {.weight_decay = 0});
  CHECK(testing::distance(train(adams, grouped[0]), train(adam, alone[0])) == 0);

  sg::optim::SGD sgd(alone, {.lr = 0.2, .momentum = 0.5, .weight_decay = 0.1, .nesterov = true});
  sg::optim::SGD sgds(fresh(), {.lr = 1, .momentum = 0.5, .weight_decay = 0.1, .nesterov = true});
  sgds.add_param_group(grouped, {.lr = 0.2});
  CHECK(testing::distance(train(sgds, grouped[0]), train(sgd, alone[0])) == 0);
  CHECK(testing::distance(alone, fresh()) > 0.1);
}

template <class Group>
concept NamesGroup = requires(sg::optim::SGD sgd, Group group) {
  sgd.set_lr(group, 1);
};
static_assert(NamesGroup<int> && !NamesGroup<double>);

TEST_CASE("a schedule keeps the ratio of the groups' learning rates") {
  const sg::Parameters fast{{"w", sg::zeros(1).requires_grad_()}};
  const sg::Parameters slow{{"w", sg::zeros(1).requires_grad_()}};
  sg::optim::SGD optimizer(fast, {.lr = 1});
  optimizer.add_param_group(slow, {.lr = 0.125});
  (fast[0] + slow[0]).backward();
  for (const double factor : {0.0, 0.5, 0.25}) {
    optimizer.set_lr_factor(factor);
    CHECK_ERROR(optimizer.set_lr(2), "the learning rates 1 and 0.125");
    CHECK_ERROR(optimizer.set_lr_factor(-1), "the factor of lr is -1");
    optimizer.step();
  }
  CHECK(fast[0].item<double>() == -0.75);
  CHECK(slow[0].item<double>() == -0.75 / 8);
  optimizer.set_lr(1, 4);
  optimizer.set_lr_factor(0.5);
  CHECK(optimizer.lr(1) == 2);
}

TEST_CASE("a group may join in the middle of a schedule") {
  const auto fresh = [] { return sg::Parameters{{"w", sg::zeros(1).requires_grad_()}}; };
  sg::optim::Adam optimizer(fresh(), {.lr = 1});
  optimizer.set_lr(0.5);
  optimizer.add_param_group(fresh());
  CHECK(optimizer.lr(1) == 0.5);
  optimizer.set_lr(0.25);
  CHECK(optimizer.lr(1) == 0.25);
}

TEST_CASE("steps too small for bfloat16 add up in its master, which follows a write", "[ranks]") {
  const sg::Tensor weight = sg::ones(100, {.dtype = sg::DType::BFloat16, .requires_grad = true});
  sg::shard({{"weight", weight}}, testing::world());
  sg::optim::SGD optimizer({{"weight", weight}}, {.lr = 0x1p-10});
  const auto descend = [&](int steps) {
    for (int step = 0; step < steps; ++step) {
      optimizer.zero_grad();
      weight.sum().backward();
      optimizer.step();
    }
    return weight.to_vector<double>();
  };
  CHECK(descend(1) == std::vector(100, 1.0));
  CHECK(descend(63) == std::vector(100, 1 - 0x1p-4));
  CHECK(weight.grad().dtype() == sg::DType::Float32);
  weight.detach().fill_(2);
  CHECK(descend(64) == std::vector(100, 2 - 0x1p-4));
}

TEST_CASE("a write of one unit in the last place outlasts a bfloat16 master", "[ranks]") {
  const sg::Tensor w = sg::full(100, 1.5, {.dtype = sg::DType::BFloat16, .requires_grad = true});
  sg::shard({{"w", w}}, testing::world());
  sg::optim::SGD optimizer({{"w", w}}, {.lr = 0.003});
  w.sum().backward();
  optimizer.step();  // the master is 1.497, and the weight still 1.5
  {
    const sg::NoGrad unrecorded;
    w.slice(0, 0, 50).mul_(0.995);
  }
  optimizer.set_lr(0.0);
  optimizer.step();
  CHECK(w.slice(0, 49, 51).to_vector<double>() == std::vector{1.5 - 0x1p-7, 1.5});
  CHECK(optimizer.state_dict()["w.master"][50].item<float>() == 1.5F - 0.003F);
  testing::world().barrier();
}

TEST_CASE("SGD steps a parameter that is longer than its scratch space") {
  const sg::Tensor w = sg::linspace(0, 1, 2'500'000).requires_grad_();
  const sg::Tensor start = w.detach().clone();
  sg::optim::SGD optimizer({{"w", w}},
                           {.lr = 0.1, .momentum = 0.5, .weight_decay = 1, .nesterov = true});
  w.square().sum().backward();
  optimizer.step();
  CHECK(distance(w, 0.55 * start) < 1e-15);
}
