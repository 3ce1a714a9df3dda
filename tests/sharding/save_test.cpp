// Saving and loading sharded tensors.

#include <malloc.h>

#include <iterator>

#include "tests/sharding/support/models.h"
#include "tests/sharding/support/stage.h"
#include "tests/support/limit.h"
#include "tests/support/scratch.h"

using namespace testing;

namespace {

sg::Parameters awkward(std::uint64_t seed) {
  sg::Parameters tensors{{"matrix", seeded({37, 11}, seed)},
                         {"scalar", seeded({}, seed + 1)},
                         {"empty", seeded({0, 3}, seed)},
                         {"pair", seeded(2, seed + 2)},
                         {"narrow", seeded(101, seed + 3).to(sg::DType::BFloat16)}};
  tensors.requires_grad_();
  return tensors;
}

}  // namespace

TEST_CASE("a sharded save is the unsharded file, and loads in any layout", "[ranks]") {
  const SharedScratch folder;
  const Scratch own;
  const sg::Parameters model = awkward(0);
  sg::shard(model, world(), {.unit_bytes = GENERATE(0U, 1U << 20), .gather_budget = 0});
  sg::save(model, folder / "m");
  sg::save(awkward(0), own / "plain");
  std::filesystem::copy(folder / "m", own / "sharded");
  CHECK((own.read("sharded") == own.read("plain")));

  sg::save(model, folder / "split", {.max_file_bytes = 100});
  for (const char* name : {"m", "split"}) {
    const sg::Parameters other = awkward(10);
    sg::shard(other, world(), {.unit_bytes = 64});
    CHECK(distance(other, awkward(10)) == 0);  // Leaves gathered copies, which must not survive.
    world().barrier();
    world().reset_stats();
    sg::load(other, folder / name);
    CHECK(world().stats().gathers == 0);
    CHECK(distance(other, awkward(0)) == 0);
  }
}

TEST_CASE("ranks that share a folder save without a gather", "[ranks]") {
  const SharedScratch folder;
  const sg::Parameters model = awkward(0);
  sg::shard(model, world());
  world().reset_stats();
  sg::save(model, folder / "m");
  sg::save(model, folder / "split", {.max_file_bytes = 100});
  CHECK(world().stats().gathers == 0);
}

TEST_CASE("with no shared folder rank 0 gathers each unit once, and holds one", "[ranks][cpu]") {
  if (world().size() == 1) return;
  const Scratch host;
  const std::filesystem::path before = std::filesystem::current_path();
  std::filesystem::current_path(host.path());
  if (world().rank() > 0) host.write("m.partial", std::string(1 << 20, 'x'));  // from another job
  const Stack model(8, 32);
  sg::shard(model.parameters(), world(), {.unit_bytes = 9000, .gather_budget = 0});
  sg::optim::AdamW optimizer(model.parameters());
  const sg::Parameters state = optimizer.state_dict();  // whose names alternate between units
  world().reset_stats();
  sg::save(state, "m");
  CHECK(world().stats().gathers == 16);
  CHECK(world().stats().peak_gathered_bytes == unit_sizes(model.parameters(), 9000).front());
  if (world().rank() == 0) CHECK(sg::read_tensors("m").size() == state.size());
  if (world().rank() > 0) CHECK((host.read("m.partial") == std::string(1 << 20, 'x')));
  CHECK(host.names() == std::set<std::string>{world().rank() == 0 ? "m" : "m.partial"});
  std::filesystem::current_path(before);
}

TEST_CASE("rank 0's options and plain tensors count, if the others' differ", "[ranks]") {
  const SharedScratch folder;
  sg::Parameters model = awkward(0);
  sg::shard(model, world());
  const int rank = world().rank();
  sg::SaveOptions options{.metadata = {{"note", std::string(1 + 50 * rank, 'x')}}};
  const int difference = GENERATE(0, 1, 2);
  if (difference == 1 && rank > 0) options.precision = sg::Precision::Float16;
  model.add("buffer", sg::full(difference == 2 ? 1 + rank : 1, rank + 7.0));
  const sg::PerRank meant;
  sg::save(model, folder / "m", options);
  CHECK(sg::read_header(folder / "m").metadata.at("note") == "x");
  const sg::Parameters read = sg::read_tensors(folder / "m");
  CHECK(distance(read["matrix"], awkward(0)["matrix"]) == 0);
  CHECK(read["buffer"].item<double>() == 7);
}

TEST_CASE("a rank that cannot write its part leaves the old checkpoint, and no more", "[ranks]") {
  const SharedScratch folder;
  const sg::Parameters model{{"a", sg::ones(6000)}, {"b", sg::ones(12'000)}};
  sg::shard(model, world(), {.unit_bytes = 0});
  const sg::SaveOptions options{.max_file_bytes = GENERATE(100U, 1U << 20)};
  const auto files = [&] {
    const std::filesystem::directory_iterator entries(folder / ".");
    return std::set<std::filesystem::path>(begin(entries), end(entries));
  };
  sg::save(model, folder / "m", options);
  const auto before = files();
  model.mul_(2);
  {
    std::optional<Limit> full;
    if (world().rank() == world().size() - 1) full.emplace(RLIMIT_FSIZE, 60'000);
    CHECK_ERROR(sg::save(model, folder / "m", options), "File too large");
  }
  CHECK((files() == before));
  sg::load(model, folder / "m");
  CHECK(model.dot(model).item<double>() == 18'000);
}

TEST_CASE("loading holds no second copy of a rank's share", "[ranks][cpu][long][large]") {
  if (world().size() > 2) return;
  const SharedScratch folder;
  sg::Parameters model;
  for (int i = 0; i < 16; ++i) {
    model.add(std::to_string(i), sg::nn::init::constant_(sg::nn::parameter(1 << 20), i));
  }
  sg::shard(model, world());
  sg::save(model, folder / "m");
  const sg::Tensor norm = model.norm();
  {
    const sg::NoGrad unrecorded;
    model.mul_(0);
  }
  const auto peak_kib = [] {
    std::ifstream status("/proc/self/status");
    for (std::string word; status >> word && word != "VmHWM:";) continue;
    return *std::istream_iterator<std::int64_t>(status);
  };
  malloc_trim(0);
  std::ofstream("/proc/self/clear_refs") << 5;  // starts the peak afresh
  const std::int64_t before = peak_kib();
  sg::load(model, folder / "m");
  CHECK(peak_kib() - before < 28 << 10);  // of a share of 64 or 128 MiB
  CHECK(distance(model.norm(), norm) == 0);

  // The damage lies in a tensor that is read twice.
  if (world().rank() == 0) std::fstream(folder / "m").seekp(-2, std::ios::end).put('x');
  const sg::NoGrad unrecorded;
  model.mul_(0);
  CHECK_ERROR(sg::load(model, folder / "m"), "is not as it was saved");
  CHECK(model.norm().item<double>() == 0);
}

TEST_CASE("training goes on from a checkpoint as if it had not stopped", "[ranks]") {
  const SharedScratch folder;
  const auto train = [](const sg::Parameters& model, sg::optim::AdamW& optimizer) {
    for (int step = 0; step < 3; ++step) {
      optimizer.zero_grad();
      const sg::Tensor fit = model["matrix"] * seeded({37, 11}, 100 + world().rank());
      (sg::sin(fit).sum() + model["narrow"].square().sum() + model["scalar"]).backward();
      optimizer.step();
    }
  };
  const sg::Parameters model = awkward(0);
  const sg::Parameters resumed = awkward(10);
  sg::shard(model, world());
  sg::shard(resumed, world());
  sg::optim::AdamW optimizer(model, {.lr = 0.1});
  sg::optim::AdamW resumed_optimizer(resumed, {.lr = 0.1});
  train(model, optimizer);
  sg::save(model, folder / "model");
  sg::save(optimizer.state_dict(), folder / "optimizer");
  sg::load(resumed, folder / "model");
  sg::load(resumed_optimizer.state_dict(), folder / "optimizer");
  train(model, optimizer);
  train(resumed, resumed_optimizer);
  CHECK(distance(resumed, model) == 0);
}

TEST_CASE("weights are loaded after a forward pass", "[ranks]") {
  const SharedScratch folder;
  const std::string path = folder / "m";
  if (world().rank() == 0) {
    sg::manual_seed(1);
    sg::save(Stack().parameters(), path);
  }
  world().barrier();
  check_on_stack([&](Stage& stage, const Stack& model) {
    const sg::Tensor earlier = objective_of(stage, model);
    sg::load(model.parameters(), path);
    objective_of(stage, model).backward();
    stage.note("gradient", model.parameters().grads());
    CHECK_ERROR(earlier.backward(), "was written after the op ran");
  });
}

TEST_CASE("a failure on one rank fails the save or the load on all", "[ranks]") {
  const SharedScratch folder;
  const sg::Parameters model{{"w", sg::zeros(1000, {.dtype = sg::DType::Float32})}};
  sg::shard(model, world());
  CHECK_ERROR(sg::save(model, folder / "absent/m"), "No such file");

  // Only the rank that owns the last element finds the fault.
  sg::save({{"w", sg::cat({sg::ones(999), sg::full(1, 1e300)})}}, folder / "m");
  CHECK_ERROR(sg::load(model, folder / "m"), "too large for F32");
  CHECK(model["w"].abs().sum().item<double>() == 0);

  sg::save({{"w", sg::ones(10)}}, folder / "part");
  CHECK_ERROR(sg::load({{"w", model["w"].slice(0, 0, 10)}}, folder / "part"), "view of a sharded");
}

TEST_CASE("ranks that disagree on a save all throw", "[ranks]") {
  if (world().size() == 1) return;
  const SharedScratch folder;
  const sg::Parameters model = awkward(0);
  sg::shard(model, world());
  CHECK_ERROR(world().rank() == 0 ? sg::save(model, folder / "m") : world().barrier(), "save on");
  CHECK_ERROR(sg::save(model, folder / std::to_string(world().rank())), "path");
  CHECK(std::filesystem::is_empty(folder / "."));
}

TEST_CASE("saving on rank 0 alone is a mismatch of meetings", "[ranks]") {
  const SharedScratch folder;
  const std::string path = folder / "m";
  check_on_stack([&](Stage& stage, const Stack& model) {
    sg::optim::SGD optimizer(model.parameters(), {.lr = 0.1});
    objective_of(stage, model).backward();
    if (stage.sharded() && world().size() > 1) {
      const std::string error = error_of(
          [&] { world().rank() == 0 ? sg::save(model.parameters(), path) : optimizer.step(); });
      CAPTURE(error);
      CHECK(error.find("rank 0: save") != std::string::npos);
      CHECK(error.find(": optimizer step") != std::string::npos);
      CHECK_FALSE(std::filesystem::exists(path));
    }
    optimizer.step();
    stage.note("parameter", model.parameters());
  });
}

TEST_CASE("ranks check a digest together, each from its own range", "[ranks]") {
  const SharedScratch folder;
  const sg::Parameters model = awkward(0);
  sg::shard(model, world());
  sg::save(model, folder / "m");
  if (world().rank() == 0) std::fstream(folder / "m").seekp(-2, std::ios::end).put('x');
  model.mul_(0);
  CHECK_ERROR(sg::load(model, folder / "m"), "'narrow' is not as it was saved");
  CHECK(model.norm().item<double>() == 0);
}

TEST_CASE("ranks that see different files at one path load none of them", "[ranks][cpu]") {
  const Scratch host;
  const std::filesystem::path before = std::filesystem::current_path();
  std::filesystem::current_path(host.path());
  const bool sealed = GENERATE(true, false);
  const auto store = [&](double last) {
    const sg::Tensor values = sg::ones(1000);
    values[-1].fill_(last);
    sg::save({{"w", values}}, "m");
    std::string bytes = host.read("m");
    if (!sealed) {
      host.write(
          "m", bytes.replace(bytes.find("shardgrad_digest"), 51, std::string(48, 'x') + R"(":")"));
    }
  };
  const sg::Parameters model{{"w", sg::zeros(1000)}};
  sg::shard(model, world());
  store(1);
  sg::load(model, "m");
  store(2 + world().rank());
  if (world().size() > 1) CHECK_ERROR(sg::load(model, "m"), "the ranks see different files at 'm'");
  CHECK(distance(model["w"], sg::ones(1000)) == 0);
  world().barrier();
  std::filesystem::current_path(before);
}

TEST_CASE("a run resumes with a layer frozen that had trained, and keeps its state", "[ranks]") {
  struct Run {
    explicit Run(bool frozen) : p((sg::manual_seed(0), Stack(2).parameters())) {
      p[0].requires_grad_(!frozen);
      p[1].requires_grad_(false);                // never trains
      sg::shard(p, world(), {.unit_bytes = 0});  // so that both runs add in the same order
      state.add("model", p);
      state.add("optimizer", optimizer.state_dict());
    }
    void train(bool frozen) {
      p[0].requires_grad_(!frozen);
      optimizer.zero_grad();
      mean_square(batch(0, world().rank()).matmul(p[0]).matmul(p[2]) + p[1] + p[3]).backward();
      optimizer.step();
    }

    sg::Parameters p, state;
    sg::optim::AdamW optimizer{p, {.lr = 0.1}};
  };
  const SharedScratch folder;
  Run first(GENERATE(false, true));  // if frozen, its `state` predates that layer's moments
  sg::save(first.state, folder / "start");
  first.train(false);
  sg::load(first.state, folder / "start");
  first.train(false);
  first.train(true);
  sg::save(first.state, folder / "m");
  CHECK(!sg::read_header(folder / "m").shapes.contains("optimizer.layers.0.bias.step"));
  Run second(true);
  sg::load(second.state, folder / "m");
  first.train(false);
  second.train(false);
  CHECK(distance(second.p, first.p) == 0);
  CHECK(distance(second.optimizer.state_dict(), first.optimizer.state_dict()) == 0);
  world().barrier();
}
