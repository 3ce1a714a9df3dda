// Every meeting, with each of its allocations failing in turn on one rank.

#include <algorithm>

#include "tests/sharding/support/failing.h"
#include "tests/sharding/support/models.h"
#include "tests/support/scratch.h"

using namespace testing;

namespace {

sg::Parameters mixed(std::uint64_t seed) {
  sg::Parameters tensors{
      {"a", seeded({9, 9}, seed)},
      {"b", seeded({9, 9}, seed + 1)},
      {"narrow", seeded(150, seed + 2).to(sg::DType::BFloat16)},
      {"new", sg::nn::init::uniform_(sg::nn::parameter(70, sg::DType::BFloat16))}};
  tensors.requires_grad_();
  return tensors;
}

sg::Tensor loss_of(const sg::Parameters& p) {
  const sg::Tensor x = seeded({2, 9}, world().rank());
  return mean_square(x.matmul(p["a"]).matmul(p["b"])) + mean_square(p["narrow"]) +
         mean_square(p["new"]);
}

/// A model with gradients that are not yet reduced, and all that a meeting on it might change.
struct Scene {
  explicit Scene(bool sharded, const std::optional<sg::Offload>& offload = {}) {
    if (sharded) sg::shard(p, world(), {.unit_bytes = 1000, .offload = offload});
    other = p.clone();
    other.mul_(0.5);
    state.add("", p);
    state.add("buffer", sg::nn::parameter(5).requires_grad_(false));
    state.add("turned", sg::zeros({3, 2}).t());
    other_state.add("", other);
    other_state.add("buffer", sg::ones(5));
    other_state.add("turned", seeded({2, 3}, 7));
    loss_of(p).backward();
  }

  /// On the host, where they stay as they are.
  std::vector<std::vector<double>> values() const {
    std::vector<std::vector<double>> all;
    for (const sg::Parameters& set : {state, p.grads(), results}) {
      for (const auto& [name, tensor] : set) {
        all.push_back(tensor.defined() ? tensor.to_vector<double>() : std::vector<double>());
      }
    }
    world().barrier();
    return all;
  }

  void keep(const sg::Tensor& result) { results = {{"result", result}}; }

  sg::Parameters p = (sg::manual_seed(0), mixed(1));
  sg::Parameters unsharded = mixed(20);
  sg::Tensor own = seeded({9, 9}, 50 + world().rank()).to(sg::DType::BFloat16);
  sg::Parameters other, state, other_state, results;
  sg::optim::SGD sgd{p, {.lr = 0.1, .momentum = 0.5, .weight_decay = 0.1, .nesterov = true}};
  sg::optim::AdamW adam{p, {.lr = 0.1}};
  sg::optim::Lion lion{p, {.lr = 0.1}};
  sg::optim::Muon muon{{{"a", p["a"]}, {"b", p["b"]}}, {.lr = 0.1, .ns_steps = 1}};
  sg::optim::LBFGS lbfgs{{{"a", p["a"]}, {"b", p["b"]}}, {.max_iter = 2}};
};

struct Case {
  const char* name;
  std::function<void(Scene&)> meeting;
  /// Whether a failed call may have changed the gradients, as a closure does.
  bool keeps_gradients = true;
};

/// Returns how many allocations failed.
std::size_t check_each_failure(const Case& one, bool sharded, int failing_rank,
                               const std::optional<sg::Offload>& offload = {}) {
  const auto run = [&](Scene& scene) {
    const sg::NoGrad unrecorded;
    sg::manual_seed(5);
    one.meeting(scene);
  };
  const auto before = Scene(sharded, offload).values();
  Scene reference(sharded, offload);
  run(reference);
  const auto after = reference.values();

  for (std::size_t n = 1;; ++n) {
    CAPTURE(one.name, failing_rank, n);
    Scene scene(sharded, offload);
    const Failure failure =
        fail_allocation(world().rank() == failing_rank ? n : 0, [&] { run(scene); });
    const auto ranks_that = [](bool did) {
      return world().all_reduce(sg::full({}, did ? 1.0 : 0.0)).item<double>();
    };
    if (ranks_that(failure.injected) == 0) return n - 1;
    CHECK(ranks_that(failure.thrown) == (sharded ? world().size() : 1));
    const auto now = scene.values();
    const std::size_t compared = one.keeps_gradients ? now.size() : scene.state.size();
    if (failure.thrown) {
      CHECK((now.size() == before.size() &&
             std::equal(now.begin(), now.begin() + compared, before.begin())));
    }
    if (failure.thrown) run(scene);
    CHECK((scene.values() == after));
  }
}

void check_cases(const std::vector<Case>& cases, bool sharded = true) {
  for (const Case& one : cases) {
    INFO(one.name);
    CHECK(check_each_failure(one, sharded, 0) > 0);
    if (sharded && world().size() == 2) CHECK(check_each_failure(one, sharded, 1) > 0);
  }
}

const std::vector<Case>& steps() {
  static const std::vector<Case> cases{
      {"SGD", [](Scene& s) { s.sgd.step(); }},
      {"AdamW", [](Scene& s) { s.adam.step(); }},
      {"Lion", [](Scene& s) { s.lion.step(); }},
      {"Muon", [](Scene& s) { s.muon.step(); }},
      {"update_elementwise",
       [](Scene& s) {
         sg::update_elementwise({s.p}, {s.other}, [](const auto& t) { t[0].add_(t[1].exp()); });
       }},
      {"state_dict", [](Scene& s) { s.results = s.adam.state_dict(); }},
      {"clip_grad_norm_", [](Scene& s) { s.keep(sg::nn::clip_grad_norm_(s.p, 0.1)); }},
      {"set_grads", [](Scene& s) { s.p.set_grads(s.other); }},
      {"set_grads of plain values", [](Scene& s) { s.p.set_grads(s.unsharded); }}};
  return cases;
}

}  // namespace

TEST_CASE("an optimizer's meetings happen on all ranks or on none", "[ranks]") {
  check_cases(steps());
}

TEST_CASE("zero_grad needs no memory, unless it has to complete a gradient that is held",
          "[ranks]") {
  if (world().size() == 1) return;  // which needs none to complete its gradients
  for (const bool holds : {false, true}) {
    CAPTURE(holds);
    const sg::Parameters p = mixed(1);
    sg::shard(p, world());
    p["a"].sum().backward();
    const sg::Tensor held = holds ? p["a"].grad() : sg::Tensor();
    world().barrier();
    (p["a"].sum() + p["b"].sum()).backward();
    const Failure failure = fail_allocation(1, [&] { p.zero_grad(); });
    CHECK(world().all_reduce(sg::full({}, failure.injected ? 1.0 : 0.0)).item<double>() > 0);
    CHECK(failure.thrown == holds);
    CHECK(p["a"].grad().defined() == holds);
    if (holds) CHECK((held - 2).abs().amax().item<double>() < 1e-12);
    world().barrier();
  }
}

TEST_CASE("offloaded steps and writes happen on all ranks or on none", "[ranks][long]") {
  if (world().size() != 2) return;
  std::vector<Case> cases = steps();
  cases.push_back({"lerp_", [](Scene& s) { s.p.lerp_(s.other, 0.5); }});
  cases.push_back({"a plain operand", [](Scene& s) { s.p["a"].add_(s.unsharded["a"]); }});
  for (const Case& one : cases) {
    INFO(one.name);
    CHECK(check_each_failure(one, true, 1, offloads().front()) > 0);
  }
}

TEST_CASE("a step of L-BFGS happens on all ranks or on none", "[ranks][long][cpu]") {
  if (world().size() > 2) return;
  const auto step = [](Scene& s) {
    s.keep(s.lbfgs.step([&] {
      const sg::Tensor loss = mean_square(s.p["a"] * s.p["b"] + world().rank());
      loss.backward();
      return loss.detach();
    }));
  };
  const auto stored_step = [&](Scene& s) {
    const sg::Parameters counts = s.lbfgs.state_dict();
    step(s);
    s.results = counts;
  };
  check_cases({{"L-BFGS", step, false}, {"L-BFGS with a state_dict", stored_step, false}});
}

TEST_CASE("writes happen on all ranks or on none", "[ranks]") {
  if (world().size() > 1) check_cases({{"mul_", [](Scene& s) { s.p.mul_(2); }}});
  check_cases({{"a plain operand", [](Scene& s) { s.p["a"].add_(s.unsharded["a"]); }},
               {"a view", [](Scene& s) { s.p["a"][8].copy_(s.p["b"][0]); }},
               {"plain operands", [](Scene& s) { s.p.lerp_(s.unsharded, 0.5); }},
               {"buffers too", [](Scene& s) { s.state.copy_(s.other_state); }},
               {"an operand that is a target",
                [](Scene& s) {
                  sg::Parameters{{"x", s.p["a"]}, {"y", s.p["b"]}}.add_(
                      {{"x", s.other["a"]}, {"y", s.p["a"].t()}});
                }},
               {"init", [](Scene& s) { sg::nn::init::normal_(s.p["narrow"]); }},
               {"init of a view", [](Scene& s) { sg::nn::init::normal_(s.p["a"][1]); }}});
}

TEST_CASE("results come on all ranks or on none", "[ranks]") {
  const auto gradient = [](Scene& s) {
    const sg::EnableGrad recorded;
    sg::Tensor loss;
    world().together([&] { loss = loss_of(s.p); });
    s.results = sg::grad(loss, s.p);
  };
  check_cases(
      {{"clone", [](Scene& s) { s.results = s.state.clone(); }},
       {"zeros_like", [](Scene& s) { s.results = sg::zeros_like(s.state); }},
       {"randn_like", [](Scene& s) { s.results = sg::randn_like(s.state); }},
       {"dot", [](Scene& s) { s.keep(s.state.dot(s.other_state)); }},
       {"norm", [](Scene& s) { s.keep(s.p.norm()); }},
       {"grad", gradient},
       {"broadcast", [](Scene& s) { s.keep(world().broadcast(s.own)); }},
       {"all_gather", [](Scene& s) { s.keep(world().all_gather(s.own)); }},
       {"reduce_scatter",
        [](Scene& s) {
          s.keep(sg::Ranks(world()).reduce_scatter(s.own.slice(0, 0, world().size())));
        }},
       {"all_to_all",
        [](Scene& s) { s.keep(sg::Ranks(world()).all_to_all(s.own.slice(0, 0, world().size()))); }},
       {"a mean", [](Scene& s) { s.keep(world().all_reduce(s.own, sg::ReduceOp::Mean)); }},
       {"a maximum", [](Scene& s) { s.keep(world().all_reduce(s.own, sg::ReduceOp::Max)); }},
       {"shard", [](Scene& s) {
          sg::shard(s.unsharded, world());
          s.results = s.unsharded;
        }}});
}

TEST_CASE("saving and loading happen on all ranks or on none, sharded or not", "[ranks]") {
  const SharedScratch folder;
  sg::save(Scene(true).other_state, folder / "m");
  const Case load{"load", [&](Scene& s) { sg::load(s.state, folder / "m"); }};
  check_cases({load, {"save", [&](Scene& s) { sg::save(s.state, folder / "n"); }}});
  check_cases({load}, false);
}

TEST_CASE("an unsharded step that runs out of memory changes nothing", "[ranks]") {
  const sg::PerRank meant;
  check_cases(steps(), false);
  check_cases({{"copy_", [](Scene& s) { s.state.copy_(s.other_state); }}}, false);
}

TEST_CASE("a rank that fails inside a grad stops the others at a meeting within it", "[ranks]") {
  const Stack model(1);
  sg::shard(model.parameters(), world());
  const sg::Tensor total = world().all_reduce(model(batch(0, world().rank())));
  const sg::Tensor loss = mean_square(world().rank() == 0 ? tripwire(total) : total);
  CHECK_ERROR(sg::grad(loss, model.parameters()), "tripped");
  CHECK_NOTHROW(world().barrier());
}

TEST_CASE("a number that a sharded integer cannot hold is an error, and no torn write", "[ranks]") {
  const sg::Tensor counts = sg::arange(100);
  sg::shard({{"counts", counts}}, world());
  CHECK_ERROR(counts.fill_(1e30), "cannot be held in an int64");
  CHECK(distance(counts, sg::arange(100)) == 0);
  world().barrier();
}

TEST_CASE("saving and loading any optimizer's state fails on all ranks or on none", "[ranks]") {
  const SharedScratch folder;
  Scene s(true);
  sg::optim::SGD stateless(s.p, {.lr = 0.1});
  for (const sg::Parameters& state :
       {stateless.state_dict(), s.sgd.state_dict(), s.adam.state_dict(), s.lion.state_dict(),
        s.muon.state_dict(), s.lbfgs.state_dict()}) {
    sg::save(state, folder / "state");
    sg::load(state, folder / "state");
    if (world().size() == 1) continue;
    const std::string path = folder / (world().rank() == 0 ? "absent/state" : "state");
    CHECK_THROWS_AS(sg::save(state, path), sg::Error);
    CHECK_THROWS_AS(sg::load(state, path), sg::Error);
    CHECK_NOTHROW(world().barrier());
  }
}

TEST_CASE("an argument that is wrong on one rank fails the meeting on all", "[ranks]") {
  if (world().size() == 1) return;
  Scene s(true);
  const bool odd = world().rank() == 1;
  const sg::Parameters operand = odd ? sg::Parameters{{"x", sg::ones(1)}} : s.other;
  const sg::Tensor tensor = odd ? sg::Tensor() : s.unsharded["a"].detach();
  const sg::NoGrad unrecorded;
  const std::vector<std::function<void()>> meetings{
      [&] { s.p.add_(operand); },
      [&] { s.p.dot(operand); },
      [&] { s.p.set_grads(operand); },
      [&] { sg::update_elementwise({s.p}, {operand}, [](const auto&) {}); },
      [&] { s.p["a"].add_(odd ? sg::ones(2) : tensor); },
      [&] { s.p["a"].copy_(tensor); },
      [&] { sg::nn::clip_grad_norm_(s.p, odd ? -1 : 1); },
      [&] { s.keep(world().all_reduce(tensor)); },
      [&] { s.keep(world().all_gather(tensor)); },
      [&] { s.keep(world().broadcast(s.own, odd ? -1 : 0)); }};
  for (std::size_t i = 0; i < meetings.size(); ++i) {
    CAPTURE(i);
    CHECK_THROWS_AS(meetings[i](), sg::Error);
    CHECK_NOTHROW(world().barrier());
  }
}
