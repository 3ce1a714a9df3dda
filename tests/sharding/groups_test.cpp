// Sharding within groups, and replicas across them.

#include "tests/sharding/support/models.h"
#include "tests/support/scratch.h"

using namespace testing;

namespace {

sg::ShardOptions in_groups_of(int size, std::size_t budget = 0) {
  sg::ShardOptions options = with_budgets(budget);
  options.group_size = size;
  return options;
}

/// Checks a program on a stack, in groups of every size, and that its replicas stay equal.
void check_in_groups(const std::function<void(Stage&, const Stack&)>& program) {
  const auto run = [&](Stage stage) {
    std::optional<sg::PerRank> plays_all_ranks;
    if (!stage.sharded()) plays_all_ranks.emplace();
    const Stack model(2);
    stage.shard(model.parameters());
    program(stage, model);
    stage.note("parameter", model.parameters());
    CHECK(equal_on_all_ranks(model.parameters()));
    return stage;
  };
  const Stage unsharded = run(Stage());
  for (const int size : group_sizes()) {
    CAPTURE(size);
    const Stage sharded = run(Stage([size](const sg::Parameters&) { return in_groups_of(size); }));
    const std::string difference = sharded.difference_from(unsharded);
    CAPTURE(difference);
    CHECK(difference.empty());
  }
}

template <class Optimizer>
void check_optimizer() {
  check_in_groups([](Stage& stage, const Stack& model) {
    Optimizer optimizer(model.parameters(), {.lr = 0.01});
    for (int step = 0; step < 4; ++step) {
      optimizer.zero_grad();
      for (int part = 0; part < 2; ++part) objective_of(stage, model, 2 * step + part).backward();
      stage.note("norm", sg::nn::clip_grad_norm_(model.parameters(), 0.01));
      optimizer.step();
    }
    CHECK(equal_on_all_ranks(optimizer.state_dict()));
  });
}

}  // namespace

TEST_CASE("every optimizer keeps replicas equal, with clipping", "[ranks][groups]") {
  check_optimizer<sg::optim::SGD>();
  check_optimizer<sg::optim::AdamW>();
  check_optimizer<sg::optim::Lion>();
  check_optimizer<sg::optim::RMSprop>();
  check_in_groups([](Stage& stage, const Stack& model) {
    sg::optim::Muon optimizer({{"w", model.layers[0].weight}}, {.lr = 0.01});
    objective_of(stage, model).backward();
    optimizer.step();
  });
  check_in_groups([](Stage& stage, const Stack& model) {
    // Its first step is the gradient over that gradient's 1-norm.
    sg::optim::LBFGS(model.parameters(), {.max_iter = 3}).step([&] {
      sg::Tensor loss = 100 * objective_of(stage, model);
      loss.backward();
      return loss;
    });
  });
}

TEST_CASE("norms and inner products count each element once", "[ranks][groups]") {
  check_in_groups([](Stage& stage, const Stack& model) {
    const sg::Parameters p = model.parameters();
    stage.note("norm", p.norm());
    stage.note("curvature", sg::hvp(objective_of(stage, model), p, p.clone()).dot(p));
  });
}

TEST_CASE("a parameter that only the last group uses has a gradient in all", "[ranks][groups]") {
  check_in_groups([](Stage& stage, const Stack& model) {
    stage.train(model.parameters(), 4, [&](int step, int rank) {
      if (rank == world().size() - 1) {
        stage.backward(mean_square(model.layer(1, batch(step, rank))));
      }
    });
  });
}

TEST_CASE("gradients that are read and added to again are shared again", "[ranks][groups]") {
  check_in_groups([](Stage& stage, const Stack& model) {
    int pass = 0;
    for (const int passes : {2, 2, 2, 3, 1, 1, 1, 4}) {
      for (int i = 0; i < passes; ++i) objective_of(stage, model, pass++).backward();
      stage.note("gradient", model.parameters().grads());
      CHECK(equal_on_all_ranks(model.parameters().grads()));
    }
  });
}

TEST_CASE("replicas exchange a gradient once, however many passes add to it", "[ranks][groups]") {
  const Stack model(4, 32);
  const std::vector<std::size_t> sizes = unit_sizes(model.parameters(), 0);
  sg::shard(model.parameters(), world(), in_groups_of(1, 2 * sizes.front()));
  sg::optim::SGD optimizer(model.parameters());
  // Among hosts of unequal size, some ranks send more than others.
  world().reset_stats();
  for (int i = 0; i < 4; ++i) {
    for (const std::size_t size : {sizes.front(), sizes.back()}) {
      std::ignore = world().all_reduce(sg::zeros(static_cast<std::int64_t>(size / sizeof(double))));
    }
  }
  const std::uint64_t all = world().stats().sent_bytes;
  const int passes = GENERATE(1, 8);
  for (int step = 0; step < 4; ++step) {
    world().reset_stats();
    for (int pass = 0; pass < passes; ++pass) {
      mean_square(model(seeded({2, 32}, world().rank()))).backward();
      world().barrier();
    }
    // By the third step they know which pass is the last, and do not wait for the optimizer.
    CHECK(world().stats().sent_bytes == (step < 2 ? 0 : all));
    optimizer.step();
    optimizer.zero_grad();
    CHECK(world().stats().sent_bytes == all);
  }
}

// It is not for hosts of unequal size, where some ranks pass on more than others.
TEST_CASE("a rank holds its share of one copy, and gathers within its group", "[ranks]") {
  for (const int size : group_sizes()) {
    constexpr std::size_t kElements = 12 * 4096;
    const sg::Parameters p{{"w", sg::nn::parameter(kElements)}};
    world().barrier();
    const std::size_t before = sg::memory_stats().allocated_bytes;
    sg::shard(p, world(), in_groups_of(size));
    CHECK(sg::memory_stats().allocated_bytes - before == kElements * sizeof(double) / size);
    world().reset_stats();
    const std::size_t rise = rise_of([&] { CHECK(p[0].sum().item<double>() == 0); });
    CHECK((rise >= kElements * sizeof(double)) == (size > 1));  // a group of one needs no copy
    CHECK(world().stats().sent_bytes == kElements * sizeof(double) / size * (size - 1));
    world().barrier();
  }
}

TEST_CASE("a rank serves units of different groupings in one round", "[ranks][groups]") {
  const bool whole_is_larger = GENERATE(false, true);
  const sg::Parameters whole{{"w", sg::ones(whole_is_larger ? 6000 : 60)}};
  const sg::Parameters split{{"w", sg::ones(600)}};
  sg::shard(whole, world(), in_groups_of(1));
  sg::shard(split, world());
  if (world().rank() < 2) {
    const sg::Tensor read = world().rank() == 0 ? whole[0] : split[0];
    CHECK(read.sum().item<std::int64_t>() == read.numel());
  }
  world().barrier();
}

TEST_CASE("a rule's random numbers are the same in every replica", "[ranks][groups]") {
  constexpr std::int64_t kLong = 40'000;  // more than one thread's block
  const int threads = sg::num_threads();
  for (const int size : group_sizes()) {
    const sg::Parameters p{{"a", sg::zeros(kLong)}, {"b", sg::zeros(600)}, {"c", sg::zeros(600)}};
    sg::shard(p, world(), in_groups_of(size));
    sg::manual_seed(world().rank());
    sg::set_num_threads(1 + world().rank() % 2);
    sg::Generator own{.seed = static_cast<std::uint64_t>(world().rank())};
    std::set<double> values;
    for (sg::Generator* generator : std::array<sg::Generator*, 3>{nullptr, nullptr, &own}) {
      sg::update_elementwise({p}, {}, [&](const std::vector<sg::Tensor>& block) {
        block[0].copy_(sg::randn_like(block[0], {.generator = generator}));
      });
      CHECK(equal_on_all_ranks(p));
      for (const double value : sg::cat(p.tensors()).to_vector<double>()) values.insert(value);
    }
    CHECK(values.size() == 3 * (kLong + 1200));
    world().barrier();
  }
  sg::set_num_threads(threads);
  sg::manual_seed(0);
}

TEST_CASE("a checkpoint is the same in any grouping, and loads in any other", "[ranks][groups]") {
  const SharedScratch folder;
  const Scratch own;
  const sg::Parameters plain = Stack().parameters();
  sg::save(plain, own / "plain");
  for (const int saving : group_sizes()) {
    const sg::Parameters saved = plain.clone();
    sg::shard(saved, world(), in_groups_of(saving));
    sg::save(saved, folder / "m");
    std::filesystem::copy(folder / "m", own / "m",
                          std::filesystem::copy_options::overwrite_existing);
    CHECK((own.read("m") == own.read("plain")));
    for (const int loading : group_sizes()) {
      const sg::Parameters loaded = Stack().parameters();
      sg::shard(loaded, world(), in_groups_of(loading));
      sg::load(loaded, folder / "m");
      CHECK(distance(loaded, plain) == 0);
    }
  }
}

TEST_CASE("a damaged copy that only the last replica reads fails the load", "[ranks][cpu]") {
  if (world().size() == 1) return;
  const Scratch host;
  const std::filesystem::path before = std::filesystem::current_path();
  std::filesystem::current_path(host.path());
  sg::save({{"w", sg::ones(1000)}}, "m");
  if (world().rank() == world().size() - 1) std::fstream("m").seekp(-2, std::ios::end).put('x');
  const sg::Parameters model{{"w", sg::zeros(1000)}};
  sg::shard(model, world(), in_groups_of(1));
  CHECK_ERROR(sg::load(model, "m"), "the ranks see different files at 'm'");
  CHECK(model.norm().item<double>() == 0);
  std::filesystem::current_path(before);
}

TEST_CASE("a group size must divide the ranks, and be the same on all", "[ranks][groups]") {
  const sg::Parameters p = Stack(1).parameters();
  for (const int size : {0, -2, 5, 2 * world().size()}) {
    CHECK_ERROR(sg::shard(p, world(), in_groups_of(size)), "does not divide the World's size");
  }
  if (world().size() == 4) CHECK_ERROR(sg::shard(p, world(), in_groups_of(3)), "from 1, 2, 4");
  if (world().size() > 1) {
    const int own = world().rank() == 0 ? 1 : world().size();
    CHECK_ERROR(sg::shard(p, world(), in_groups_of(own)), "group_size = 1");
  }
  CHECK(!p[0].is_sharded());
  CHECK(sg::resolve_shard_options(p, world()).group_size == world().size());
}
