// Shards in the host's memory or in a folder.

#include <sys/stat.h>
#include <unistd.h>

#include "tests/sharding/support/models.h"
#include "tests/support/limit.h"
#include "tests/support/open_files.h"
#include "tests/support/scratch.h"

using namespace testing;

namespace {

/// A rule of a user's, in several ops.
struct Signum : sg::optim::Optimizer {
  explicit Signum(const sg::Parameters& p) { add_group(p, {.state = {"mean"}}); }
  void apply(const Update& u) const override {
    u.weight.add_(sg::tanh(u.state[0].lerp_(u.gradient, 0.1)), -u.lr);
  }
};

/// All that a job does with its shards. On the CPU the table's pieces pass in several parts.
sg::Parameters work_through(const sg::ShardOptions& options, sg::DType dtype,
                            const std::string& path) {
  sg::manual_seed(0);
  const auto weight = [&](const sg::Dims& shape) {
    return sg::nn::init::normal_(sg::nn::parameter(shape, dtype), 0, 0.3);
  };
  const std::int64_t rows = world().device() == sg::Device::cpu() ? 12'001 : 11;
  const sg::Parameters p{
      {"table", weight({rows, 6})}, {"a", weight({6, 6})}, {"b", weight({6, 6})}};
  sg::shard(p, world(), options);
  const auto loss = [&](const sg::Parameters& at, std::int64_t step) {
    const sg::Tensor x = seeded({2, 6}, 10 * step + world().rank()).to(dtype).requires_grad_();
    const sg::Tensor y = mean_square(sg::linear(
        sg::linear(x, at["a"]).tanh().matmul(at[step % 2 == 0 ? "b" : "a"]), at["table"]));
    return y + mean_square(sg::grad(y, {x}, {.create_graph = true})[0]);
  };

  sg::Parameters results;
  const auto train = [&](const char* name, sg::optim::Optimizer&& optimizer) {
    for (int batch = 0; batch <= world().rank() % 2; ++batch) loss(p, batch).backward();
    results.add(std::string(name) + ".norm", sg::nn::clip_grad_norm_(p, 0.5));
    optimizer.step();
    optimizer.step();
    optimizer.zero_grad();
    results.add(name, optimizer.state_dict());
  };
  train("adam", sg::optim::AdamW(p));
  train("sgd", sg::optim::SGD(p, {.momentum = 0.9, .weight_decay = 0.1, .nesterov = true}));
  train("signum", Signum(p));
  train("muon", sg::optim::Muon(p, {.ns_steps = 1}));
  if (dtype != sg::DType::BFloat16) {
    sg::optim::LBFGS(p, {.lr = 0.1, .max_iter = 2}).step([&] {
      const sg::Tensor value = loss(p, 0);
      value.backward();
      return value;
    });
    results.add("through steps", sg::grad(loss(sg::optim::Adam(p).unroll(2, loss), 4), p));
  }
  sg::save(p, path);
  const sg::Parameters loaded = sg::randn_like(p);
  sg::load(loaded, path);
  CHECK(distance(loaded, p) == 0);
  results.add("loaded", loaded);
  return results;
}

}  // namespace

TEST_CASE("offloading changes no bit", "[ranks][offload]") {
  const SharedScratch folder;
  const sg::DType dtype = world().size() % 2 == 0 ? sg::DType::BFloat16 : sg::DType::Float32;
  for (const int group_size : group_sizes()) {
    sg::ShardOptions options{.unit_bytes = 0, .group_size = group_size};
    const sg::DType type = group_size == 1 ? sg::DType::Float32 : dtype;
    const sg::Parameters kept = work_through(options, type, folder / "m");
    for (const sg::Offload& offload : offloads()) {
      options.offload = offload;
      CHECK(distance(work_through(options, type, folder / "m"), kept) == 0);
    }
  }
}

TEST_CASE("offloaded shards take none of the device's memory", "[ranks][offload]") {
  struct Sizes {
    std::size_t peak, offloaded;
  };
  // What a step takes beyond the fixed room through which a file's elements pass.
  const auto sizes = [](const std::optional<sg::Offload>& offload) {
    world().barrier();
    const Stack model(96, 32);
    sg::ShardOptions options = with_budgets(0);
    options.offload = offload;
    sg::shard(model.parameters(), world(), options);
    sg::optim::AdamW optimizer(model.parameters());
    const std::size_t peak = rise_of([&] {
      mean_square(model(seeded({1, 32}, 0))).backward();
      optimizer.step();
    });
    return Sizes{peak, world().stats().offloaded_bytes};
  };
  const Sizes kept = sizes({});
  CHECK(kept.offloaded == 0);
  for (const sg::Offload& offload : offloads()) {
    const auto [peak, offloaded] = sizes(offload);
    CHECK(peak < kept.peak / 4);
    const sg::Tensor own = sg::full({}, static_cast<double>(offloaded));
    CHECK(world().all_reduce(own).item<double>() == 4 * 96 * 33 * 32 * sizeof(double));
  }
}

TEST_CASE("an offloaded file is private, has no name, and goes with its model", "[ranks][cpu]") {
  const Scratch folder;
  {
    const Stack model, other;
    for (const Stack* one : {&model, &other}) {
      sg::shard(one->parameters(), world(), {.offload = sg::Offload::to_folder(folder.path())});
    }
    CHECK(folder.names().empty());
    CHECK(open_files_in(folder.path()).size() == 2);
    for (const int file : open_files_in(folder.path())) {
      struct stat status {};
      fstat(file, &status);
      CHECK(((status.st_mode & 0777) == 0600 && status.st_nlink == 0));
    }

    // Later steps take the room that earlier ones have left.
    sg::optim::AdamW optimizer(model.parameters());
    std::set<std::int64_t> sizes;
    for (int step = 0; step < 3; ++step) {
      loss_of(model, step, 0).backward();
      optimizer.step();
      optimizer.zero_grad();
      for (const int file : open_files_in(folder.path())) sizes.insert(lseek(file, 0, SEEK_END));
    }
    CHECK(sizes.size() == 2);
  }
  world().barrier();
  CHECK(open_files_in(folder.path()).empty());

  const Stack model;
  const std::string path = world().rank() == 0 ? folder / "absent" : folder.path();
  CHECK_ERROR(sg::shard(model.parameters(), world(), {.offload = sg::Offload::to_folder(path)}),
              "absent': No such file or directory");
  CHECK(!model.parameters()[0].is_sharded());
}

TEST_CASE("a full disk names its folder, and the step can be taken later", "[ranks][cpu]") {
  const SharedScratch folder;
  const auto run = [&](bool fills) {
    sg::manual_seed(0);
    const Stack model;
    sg::shard(model.parameters(), world(), {.offload = sg::Offload::to_folder(folder / ".")});
    sg::optim::AdamW optimizer(model.parameters());
    const auto without_room = [&](const std::function<void()>& work) {
      if (!fills) return;
      world().barrier();
      std::optional<Limit> full;
      if (world().rank() == world().size() - 1) full.emplace(RLIMIT_FSIZE, 0);
      const std::string message = error_of(work);
      full.reset();
      INFO(message);
      CHECK(message.find("the folder '" + folder / "." + "' has no room") != std::string::npos);
    };
    if (fills) {
      loss_of(model, 1, world().rank()).backward();
      const Limit full(RLIMIT_FSIZE, 0);
      CHECK_THROWS_AS(world().barrier(), sg::OutOfMemory);
      optimizer.zero_grad();
      world().barrier();
    }
    loss_of(model, 0, world().rank()).backward();
    without_room([&] { optimizer.step(); });  // for the gradients
    world().barrier();
    without_room([&] { optimizer.step(); });  // for the state
    without_room([&] { (void)model.parameters().clone(); });
    optimizer.step();
    return model.parameters();
  };
  CHECK(distance(run(true), run(false)) == 0);
}

TEST_CASE("after a disk has failed, nothing more is read from it or saved", "[ranks][cpu]") {
  if (world().size() > 1) return;  // where it ends the job
  const Scratch folder;
  sg::World alone;
  const Stack model;
  sg::shard(model.parameters(), alone, {.offload = sg::Offload::to_folder(folder.path())});
  sg::save(model.parameters(), folder / "m");
  const std::string saved = folder.read("m");
  sg::optim::SGD optimizer(model.parameters());
  loss_of(model, 0, 0).backward();
  alone.barrier();

  const std::string cause = "cannot write to the folder '" + folder.path();
  {
    const Limit failing(RLIMIT_FSIZE, 5000);  // which the first weight lies within
    CHECK_ERROR(optimizer.step(), cause);
  }
  CHECK_ERROR(sg::save(model.parameters(), folder / "m"), cause);
  CHECK_ERROR(optimizer.step(), cause);
  CHECK(folder.read("m") == saved);
}
