// Saving and loading sharded tensors.

#include "tests/sharding/support/models.h"
#include "tests/sharding/support/stage.h"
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

TEST_CASE("saving holds one unit at a time", "[ranks]") {
  const SharedScratch folder;
  sg::Parameters model;
  for (int i = 0; i < 16; ++i) model.add(std::to_string(i), seeded(1200, i));
  sg::shard(model, world(), {.unit_bytes = 0, .gather_budget = 0});
  world().reset_stats();
  sg::save(model, folder / "m");
  CHECK(world().stats().peak_gathered_bytes < 2 * 1200 * sizeof(double));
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
