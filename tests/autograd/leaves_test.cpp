#include "tests/support/testing.h"

namespace {

using sg::Parameters;
using sg::Tensor;
using testing::distance;
using testing::seeded;

Parameters values(std::uint64_t seed) {
  return {{"a", seeded({9, 11}, seed)}, {"b", seeded({70}, seed + 100)}};
}

Parameters leaves(bool sharded) {
  Parameters p = values(0);
  p.requires_grad_();
  if (sharded) sg::shard(p, testing::world());
  return p;
}

}  // namespace

TEST_CASE("set_grads replaces gradients by copies, to which backward then adds", "[ranks]") {
  const Parameters p = leaves(GENERATE(false, true));
  const Parameters given = sg::zeros_like(p);
  given.copy_(values(1));
  p.norm().backward();
  const Parameters earlier = p.grads();
  const Parameters earlier_values = earlier.clone();

  testing::world().reset_stats();
  p.set_grads(given);
  CHECK(testing::world().stats().gathers + testing::world().stats().reductions == 0);
  given.mul_(2);
  CHECK(distance(p.grads(), values(1)) == 0);
  CHECK(distance(earlier, earlier_values) == 0);

  p.set_grads(p.grads());
  p["b"].sum().backward();
  CHECK(distance(p["b"].grad(), values(1)["b"] + 1) < 1e-15);

  p.set_grads(p.with_tensors({given["a"], {}}));
  CHECK(!p["b"].grad().defined());
  const sg::PerRank if_plain;
  sg::optim::SGD(p, {.lr = 0.5}).step();
  CHECK(distance(p["a"], values(0)["a"] - values(1)["a"]) < 1e-15);
  CHECK(distance(p["b"], values(0)["b"]) == 0);
  testing::world().barrier();
}

TEST_CASE("set_grads takes the mean of the ranks' plain gradients", "[ranks]") {
  sg::World& world = testing::world();
  const Parameters p = leaves(true);
  const Parameters own = values(world.rank());
  p.set_grads(p.with_tensors({own["a"], world.rank() == 0 ? own["b"] : Tensor()}));
  Tensor sum = sg::zeros_like(own["a"]);
  for (int rank = 0; rank < world.size(); ++rank) sum = sum + values(rank)["a"];
  CHECK(distance(p["a"].grad(), sum / world.size()) < 1e-15);
  CHECK(distance(p["b"].grad(), values(0)["b"] / world.size()) < 1e-15);
  world.barrier();
}

TEST_CASE("set_grads keeps the gradient of a bfloat16 leaf in float32", "[ranks]") {
  const Parameters p{{"w", sg::ones(70, {.dtype = sg::DType::BFloat16, .requires_grad = true})}};
  sg::shard(p, testing::world());
  p.set_grads(p);
  CHECK(p[0].grad().dtype() == sg::DType::Float32);
  CHECK(distance(p[0].grad(), sg::ones(70)) == 0);
  testing::world().barrier();
}

TEST_CASE("set_grads changes nothing if it throws", "[ranks]") {
  sg::World& world = testing::world();
  const Parameters p = leaves(true);
  const Parameters other = leaves(true);
  p.set_grads(p);
  const Tensor a = values(1)["a"];
  CHECK_ERROR(p.set_grads({{"a", a}}), "set_grads: one side has 2 tensors, the other 1");
  CHECK_ERROR(p.set_grads(p.with_tensors({a, sg::zeros(7)})), "'b' has shape [70] on one side");
  CHECK_ERROR(p.set_grads(p.with_tensors({a > 0, {}})), "the gradient of 'a' is bool");
  CHECK_ERROR(values(0).set_grads(values(1)), "'a' is frozen");
  if (world.size() > 1) {
    CHECK_ERROR(p.set_grads(world.rank() == 0 ? p : values(1)), "different meetings");
    CHECK_ERROR((world.rank() == 0 ? p : other).set_grads(values(1)), "rank 0: set_grads on 'a'");
  }
  CHECK(distance(p.grads(), values(0)) == 0);
  world.barrier();
}
