// Rules on a rank's own elements: the optimizers', and those of update_elementwise.

#include <memory>
#include <set>
#include <thread>

#include "shardgrad/runtime/memory/pins.h"
#include "tests/support/scratch.h"

namespace {

namespace optim = sg::optim;
using sg::DType;
using sg::Parameters;
using sg::Tensor;
using testing::distance;
using testing::seeded;
using testing::world;
using Tensors = std::vector<Tensor>;

/// An optimizer with one tensor of state, and any rule.
struct Own : optim::Optimizer {
  using Optimizer::Update;
  using Rule = std::function<void(const Update&)>;

  Own(const Parameters& parameters, Rule given, const std::string& state = "sum")
      : rule(std::move(given)) {
    add_group(parameters, {.lr = 0.125, .state = {state}});
  }
  void apply(const Update& update) const override { rule(update); }

  Rule rule;
};

void adagrad(const Own::Update& u) {
  u.state[0].add_(u.gradient.square());
  u.weight.sub_(u.lr * u.gradient / (u.state[0].sqrt() + 1e-3));
}

using Made = std::unique_ptr<optim::Optimizer>;

Made make(const std::string& kind, const Parameters& p) {
  if (kind == "Lion") {
    return std::make_unique<optim::Lion>(p, optim::LionOptions{.lr = 1e-3, .weight_decay = 1});
  }
  if (kind == "RMSprop") {
    return std::make_unique<optim::RMSprop>(
        p, optim::RMSpropOptions{.momentum = 0.5, .centered = true});
  }
  if (kind == "Muon") return std::make_unique<optim::Muon>(p, optim::MuonOptions{.lr = 0.02});
  return std::make_unique<Own>(p, adagrad);
}

auto kinds() { return Catch::Generators::values<std::string>({"Lion", "RMSprop", "Muon", "own"}); }

/// Values that bfloat16 holds exactly.
Tensor coarse(const sg::Dims& shape, std::uint64_t seed) {
  return sg::round(8 * seeded(shape, seed)) / 8;
}

Parameters matrices(DType dtype, bool sharded) {
  Parameters p{{"wide", coarse({6, 30}, 1).to(dtype)},
               {"tall", coarse({40, 5}, 2).to(dtype)},
               {"filters", coarse({4, 3, 3, 3}, 3).to(dtype)}};
  p.requires_grad_();
  if (sharded) sg::shard(p, world(), {.unit_bytes = 1000});
  return p;
}

/// Gives gradients that do not depend on the parameters.
void descend(optim::Optimizer& optimizer, const Parameters& p, int first, int end) {
  const sg::PerRank meant;
  for (int step = first; step < end; ++step) {
    optimizer.zero_grad();
    for (const auto& [name, w] : p) {
      (w * coarse(w.shape(), 10 + step).to(w.dtype())).sum().backward();
    }
    optimizer.step();
  }
}

struct ProductCounter : sg::detail::PinWatcher {
  void pinning(std::string_view op, std::span<const sg::detail::Use> uses,
               sg::detail::Work /*work*/) override {
    if (op == "matmul" && uses.size() > 2) ++products;
  }
  int products = 0;
};

}  // namespace

TEST_CASE("sharded bfloat16 parameters follow plain float32 ones for 20 steps", "[ranks]") {
  const std::string kind = GENERATE(kinds());
  INFO(kind);
  const Parameters plain = matrices(DType::Float32, false);
  const Parameters narrow = matrices(DType::BFloat16, true);
  const Made optimizer = make(kind, narrow);
  descend(*make(kind, plain), plain, 0, 20);
  descend(*optimizer, narrow, 0, 20);
  const Parameters state = optimizer->state_dict();
  for (const auto& [name, weight] : narrow) {
    CHECK(state[name + ".master"].is_sharded());
    CHECK(distance(state[name + ".master"], plain[name]) < 1e-5);
    CHECK(distance(weight, state[name + ".master"].to(DType::BFloat16)) == 0);
  }
  CHECK(distance(plain, matrices(DType::Float32, false)) > 0.02);
  world().barrier();
}

TEST_CASE("an optimizer resumes from its saved state, on any ranks", "[ranks]") {
  const std::string kind = GENERATE(kinds());
  INFO(kind);
  const testing::SharedScratch folder;
  const Parameters p = matrices(DType::Float64, true);
  const Parameters resumed = matrices(DType::Float64, false);
  const Made first = make(kind, p);
  const Made second = make(kind, resumed);
  descend(*first, p, 0, 2);
  sg::save(p, folder / "model");
  sg::save(first->state_dict(), folder / "state");
  sg::load(resumed, folder / "model");
  sg::load(second->state_dict(), folder / "state");
  descend(*first, p, 2, 4);
  descend(*second, resumed, 2, 4);
  CHECK(distance(p, resumed) < 1e-13);
}

TEST_CASE("an elementwise step gathers nothing", "[ranks]") {
  for (const char* kind : {"Lion", "RMSprop", "own"}) {
    const Parameters p = matrices(DType::BFloat16, true);
    const Made optimizer = make(kind, p);
    descend(*optimizer, p, 0, 1);
    const auto before = world().stats().gathers;
    optimizer->step();
    sg::update_elementwise({p}, {p.grads()}, [](const Tensors& t) { t[0].sub_(t[1].tanh()); });
    CHECK(world().stats().gathers == before);
  }
  world().barrier();
}

TEST_CASE("Muon gives each matrix to one rank", "[ranks]") {
  const Parameters p = matrices(DType::Float64, true);
  optim::Muon muon(p, {.ns_steps = 1});
  descend(muon, p, 0, 1);
  const ProductCounter counter;
  muon.step();
  const Tensor products = sg::full({}, counter.products);
  CHECK(world().all_reduce(products).item<int>() == 3 * 3);
  CHECK(counter.products <= 3 * (2 / world().size() + 1));
  CHECK_ERROR(optim::Muon({{"bias", sg::ones(3)}}), "'bias' has shape [3], and is no matrix");
}

TEST_CASE("a rule passes through a long parameter in blocks, in little memory", "[cpu]") {
  const Tensor w = sg::linspace(1, 2, 1'000'003).requires_grad_();
  const Tensor start = w.detach().clone();
  Own optimizer({{"w", w}}, adagrad);
  optimizer.state_dict();
  w.square().sum().backward();
  CHECK(testing::rise_of([&] { optimizer.step(); }) < 4'000'000);
  CHECK(distance(w, start - 0.25 * start / (2 * start + 1e-3)) < 1e-15);
}

TEST_CASE("a rule that refuses a value in the middle of a parameter changes nothing", "[cpu]") {
  const Tensor w = sg::zeros(1'000'000);
  w[500'000].fill_(1);
  const auto rule = [](const Tensors& t) {
    if ((t[0] > 0).any().item<bool>() && sg::isfinite(t[0]).all().item<bool>()) {
      throw sg::Error("a positive weight");
    }
    t[0].sub_(1);
  };
  CHECK_ERROR(sg::update_elementwise({{{"w", w}}}, {}, rule), "a positive weight");
  CHECK(w.sum().item<double>() == 1);
}

TEST_CASE("a rule that throws on one rank changes nothing on any", "[ranks]") {
  const Parameters p = matrices(DType::Float64, true);
  Own optimizer(p, adagrad);
  descend(optimizer, p, 0, 1);
  const Parameters before = p.clone();
  const Parameters state = optimizer.state_dict().clone();
  int calls = 0;
  optimizer.rule = [&](const Own::Update& u) {
    adagrad(u);
    if (world().rank() == 0 && ++calls == 2) throw sg::Error("the rule gave up");
  };
  CHECK_ERROR(optimizer.step(), "the rule gave up");
  CHECK(distance(p, before) == 0);
  CHECK(distance(optimizer.state_dict(), state) == 0);
  world().barrier();
}

TEST_CASE("a rule that is not elementwise is refused", "[ranks]") {
  const Parameters p = matrices(DType::Float64, true);
  const Tensor outside = sg::zeros({});
  Own optimizer(p, adagrad);
  descend(optimizer, p, 0, 1);
  const auto step_by = [&](const Own::Rule& rule) {
    optimizer.rule = rule;
    optimizer.step();
  };
  CHECK_ERROR(step_by([](const Own::Update& u) { u.weight.sub_(u.gradient / u.gradient.norm()); }),
              "it sees only a block of a tensor");
  CHECK_ERROR(step_by([](const Own::Update& u) { u.weight.div_((u.gradient > 0).sum()); }),
              "the rule calls sum");
  const std::vector<std::function<Tensor(const Tensor&)>> mixing{
      [](const Tensor& g) { return g / g.to_vector<double>().front(); },
      [](const Tensor& g) { return sg::sort(g).values; },
      [](const Tensor& g) { return sg::softmax(g, 0); },
      [](const Tensor& g) { return sg::cumsum(g, 0); },
      [](const Tensor& g) { return g - g[0]; },
      [](const Tensor& g) { return g * sg::arange(g.numel()); },

      [](const Tensor& g) { return sg::where((g.abs() > 900).any(), 0, g); },
      [](const Tensor& g) { return (g != 0).any().item<bool>() ? g : -g; }};
  const Parameters before = p.clone();
  for (const auto& rule : mixing) {
    CHECK_ERROR(step_by([&](const Own::Update& u) { u.weight.sub_(rule(u.gradient)); }), "block");
  }
  CHECK(distance(p, before) == 0);
  CHECK_ERROR(step_by([&](const Own::Update& u) { u.weight.add_(p[0][0][0]); }),
              "which is sharded");
  CHECK_ERROR(step_by([&](const Own::Update&) { outside.add_(1); }), "which it was not given");
  p.set_grads(sg::zeros_like(p));
  const auto by_length = [&] {
    step_by([](const Own::Update& u) { u.weight.sub_(u.gradient / u.gradient.numel()); });
    sg::synchronize();  // a GPU reports this late
  };
  CHECK_ERROR(by_length(), "in a block of another length");
  CHECK_ERROR(Own(p, adagrad, "step"), "its state cannot be called 'step'");
  world().barrier();
}

TEST_CASE("update_elementwise changes its targets alone", "[ranks]") {
  const Parameters p = matrices(DType::Float64, GENERATE(false, true));
  const Parameters low = sg::zeros_like(p);
  const Parameters high = sg::zeros_like(p);
  sg::update_elementwise({low, high}, {p, p.grads()}, [](const Tensors& t) {
    t[0].copy_(sg::floor(t[2]));
    t[1].copy_(sg::ceil(t[2]) + t[3]);
    t[2].zero_();
  });
  for (const auto& [name, w] : matrices(DType::Float64, false)) {
    CHECK(distance(p[name], w) == 0);
    CHECK(distance(low[name], sg::floor(w)) == 0);
    CHECK(distance(high[name], sg::ceil(w)) == 0);
  }
  const auto nothing = [](const Tensors&) {};
  CHECK_ERROR(sg::update_elementwise({p.grads()}, {}, nothing), "is undefined");
  CHECK_ERROR(sg::update_elementwise({p}, {{{"w", p[0]}}}, nothing), "update_elementwise: ");
  world().barrier();
}

TEST_CASE("a rule may draw, fill and look up, for parameters of any length", "[ranks]") {
  const Parameters p{{"one", sg::zeros(1)}, {"some", sg::zeros(17)}, {"many", sg::zeros(300)}};
  sg::shard(p, world());
  const Tensor table = sg::from_vector<double>({5, 7});
  sg::update_elementwise({p}, {}, [&](const Tensors& t) {
    const Tensor always = sg::bernoulli(sg::ones_like(t[0])) * (sg::rand_like(t[0]) < 2);
    t[0].add_(sg::index_select(table, 0, always.to(DType::Int64)) + sg::full_like(t[0], 2));
  });
  for (const auto& [name, w] : p) CHECK(distance(w, sg::full(w.shape(), 9.0)) == 0);
  world().barrier();
}

TEST_CASE("a step takes back no draw of another thread") {
  const Parameters p = matrices(DType::Float64, false);
  std::vector<double> draws;
  const auto draw = [&] { draws.push_back(sg::rand({}).item<double>()); };
  const sg::PerRank meant;
  sg::update_elementwise({p}, {}, [&](const Tensors& t) {
    std::thread(draw).join();
    t[0].mul_(0.5);
  });
  draw();
  CHECK(std::set(draws.begin(), draws.end()).size() == draws.size());
}
