// `World::together`: a failure on any rank becomes one error on all.

#include "tests/sharding/support/models.h"

using namespace testing;

TEST_CASE("together gives every rank the cause, not the mismatches that followed", "[ranks]") {
  const Stack model;
  sg::shard(model.parameters(), world(), with_budgets(0));
  sg::optim::SGD optimizer(model.parameters());
  const sg::Parameters before = model.parameters().clone();
  const int last = world().size() - 1;
  const std::string error = error_of([&] {
    world().together([&] {
      if (world().rank() == last) throw std::runtime_error("no data");
      loss_of(model, 0, 0).backward();  // which the last rank must still serve
      optimizer.step();
    });
  });
  CHECK(error == (last == 0 ? "no data" : "on rank " + std::to_string(last) + ": no data"));
  CHECK(distance(model.parameters(), before) == 0);
  CHECK_NOTHROW(world().together([] { world().barrier(); }));
}

TEST_CASE("together keeps a cause that all share, and the type of OutOfMemory", "[ranks]") {
  CHECK(error_of([] { world().together([] { throw sg::Error("everywhere"); }); }) == "everywhere");
  const auto on_rank_0 = [] {
    if (world().rank() == 0) throw sg::OutOfMemory("full");
  };
  CHECK_THROWS_AS(world().together(on_rank_0), sg::OutOfMemory);
}

TEST_CASE("together names the rank if the causes differ", "[ranks]") {
  const std::string error =
      error_of([] { world().together([] { throw sg::Error(std::to_string(world().rank())); }); });
  CHECK(error == (world().size() == 1 ? "0" : "on rank 0: 0"));
}

TEST_CASE("ranks leave together in step, even with no room to reduce", "[ranks]") {
  const Stack model;
  sg::shard(model.parameters(), world());
  sg::optim::SGD optimizer(model.parameters());
  const auto step = [&] {
    loss_of(model, 0, 0).backward();
    if (world().rank() == world().size() - 1) {
      sg::set_memory_limit(0);
      throw sg::OutOfMemory("full");
    }
    optimizer.step();
  };
  CHECK_ERROR(world().together(step), "full");
  sg::set_memory_limit(std::nullopt);
  CHECK_NOTHROW(world().together([&] { optimizer.step(); }));
}

TEST_CASE("together nests, even if a rank never comes to the inner one", "[ranks]") {
  CHECK_ERROR(world().together([] {
    if (world().rank() == 0) throw sg::Error("early");
    world().together([] {});
  }),
              "early");
}

TEST_CASE("together notices a mismatch that was caught and ignored", "[ranks]") {
  if (world().size() == 1) return;
  CHECK_ERROR(world().together([] {
    if (world().rank() == 0) error_of([] { world().barrier(); });
  }),
              "the ranks ended at different points");
}

TEST_CASE("resolved options have the default budgets filled in", "[ranks]") {
  const auto big = [] { return sg::nn::parameter(3 << 20); };  // 24 MiB, and only a recipe
  const sg::Parameters model{{"a", big()}, {"b", big()}, {"c", big()}, {"d", big()}};
  sg::ShardOptions options;
  CHECK(rise_of([&] { options = sg::resolve_shard_options(model, world()); }) == 0);
  CHECK(options.unit_bytes == std::size_t{32} << 20);
  CHECK(options.gather_budget == std::size_t{72} << 20);
  CHECK(options.gradient_budget == std::size_t{48} << 20);
  CHECK(sg::resolve_shard_options(model, world(), {.gather_budget = 5}).gather_budget == 5U);
}
