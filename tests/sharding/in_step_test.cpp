// Ranks that do the same agree in the background, and gather ahead as far as their budget allows.

#include "tests/sharding/support/failing.h"
#include "tests/sharding/support/models.h"

using namespace testing;

namespace {

constexpr int kLayers = 16;

/// A chain of layers that are a unit each, and have taken one step.
struct Chain {
  Chain(std::size_t copies, std::size_t gradients) {
    for (int i = 0; i < kLayers; ++i) weights.add(std::to_string(i), 0.1 * seeded({12, 12}, i));
    weights.requires_grad_();
    const std::size_t unit = unit_sizes(weights, 0).front();
    sg::shard(
        weights, world(),
        {.unit_bytes = 0, .gather_budget = copies * unit, .gradient_budget = gradients * unit});
    step();
  }

  sg::Tensor forward(int layers = kLayers) const {
    sg::Tensor x = batch(0, world().rank());
    for (int i = 0; i < layers; ++i) x = sg::linear(x, weights[i]).tanh();
    return x;
  }

  sg::WorldStats step(int passes = 1) const {
    world().reset_stats();
    for (int i = 0; i < passes; ++i) mean_square(forward()).backward();
    sg::optim::SGD(weights, {.lr = 0.1}).step();
    return world().stats();
  }

  sg::Parameters weights;
};

}  // namespace

TEST_CASE("in a steady step only the first gather and the meetings block on a round", "[ranks]") {
  const std::size_t copies = GENERATE(2, 3, 16);
  const Chain chain(copies, 2);
  const sg::WorldStats stats = chain.step();
  CAPTURE(copies, stats.rounds);
  CHECK(stats.rounds - stats.background_rounds <= 4);  // three of them in the optimizer's step
  CHECK(stats.gathers == std::max<std::size_t>(kLayers, 2 * kLayers - 1 - copies));
  CHECK(stats.reductions == kLayers);
  const std::size_t unit = unit_sizes(chain.weights, 0).front();
  CHECK(stats.peak_gathered_bytes == copies * unit);
  CHECK(stats.peak_gradient_bytes == 2 * unit);
  CHECK(stats.sent_bytes ==
        (stats.gathers + stats.reductions) * unit / world().size() * (world().size() - 1));
}

TEST_CASE("the first layer prefetches as many as fit, in one round", "[ranks]") {
  const std::size_t copies = GENERATE(1, 2, 6);
  const Chain chain(copies, 2);
  world().reset_stats();
  chain.forward(1);
  CHECK(world().stats().gathered_bytes == copies * unit_sizes(chain.weights, 0).front());
  world().barrier();
  CHECK(world().stats().background_rounds == (copies > 1 ? 1 : 0));
}

TEST_CASE("passes whose gradients all fit share one reduction", "[ranks]") {
  CHECK(Chain(kLayers, kLayers).step(3).reductions == kLayers);
}

TEST_CASE("a prefetch that one rank has no room for is dropped, and no error", "[ranks]") {
  if (world().size() == 1) return;
  const Chain chain(3, 2);
  const sg::NoGrad unrecorded;
  // The first allocation is the gather that the op waits for, and the second its first prefetch.
  const sg::Tensor sum = sg::zeros({12, 12});
  const auto first_layer = [&] { sum.add_(chain.weights[0]); };
  const Failure failure = fail_allocation(world().rank() == 0 ? 2 : 0, first_layer);
  CHECK(failure.injected == (world().rank() == 0));
  CHECK(!failure.thrown);
  CHECK(world().stats().gathered_bytes ==
        (failure.injected ? 1 : 3) * unit_sizes(chain.weights, 0).front());
  const sg::Tensor result = chain.forward();
  world().barrier();
  CHECK(distance(result, chain.forward()) == 0);
  world().barrier();
}

TEST_CASE("a rank that waits for a gather is not failed by another's prefetch", "[ranks]") {
  if (world().size() == 1) return;
  // Rank 0 has room to prefetch the second unit, which the others ask for when they need it.
  const Chain chain(world().rank() == 0 ? 3 : 1, 2);
  const sg::NoGrad unrecorded;
  const sg::Tensor sum = sg::zeros({12, 12});
  const Failure failure = fail_allocation(world().rank() == 0 ? 2 : 0, [&] {
    for (int i = 0; i < 3; ++i) sum.add_(chain.weights[i]);
  });
  CHECK(failure.injected == (world().rank() == 0));
  CHECK(!failure.thrown);
  world().barrier();
  CHECK(distance(sum, chain.weights[0] + chain.weights[1] + chain.weights[2]) == 0);
  world().barrier();
}

TEST_CASE("the stats tell waits for rounds from waits for transfers", "[ranks]") {
  const Chain chain(3, 2);
  CHECK(world().stats().transfer_wait_seconds > 0);
  world().reset_stats();
  CHECK(world().stats().round_wait_seconds + world().stats().transfer_wait_seconds == 0);
  world().barrier();
  CHECK(world().stats().round_wait_seconds > 0);
  CHECK(world().stats().transfer_wait_seconds == 0);
}
