// Memory really is freed, and what stays is decided by the graph.

#include <malloc.h>

#include "tests/sharding/support/models.h"
#include "tests/sharding/support/stage.h"

using namespace testing;

namespace {

/// Shards a model with one block a unit and both budgets at two units, and returns a unit's bytes.
std::size_t shard_by_blocks(const TiedModel& model) {
  const std::size_t block = model.blocks[0].parameters().numel() * sizeof(double);
  const std::size_t unit = unit_sizes(model.parameters(), block).front();
  sg::shard(model.parameters(), world(),
            {.unit_bytes = block, .gather_budget = 2 * unit, .gradient_budget = 2 * unit});
  return unit;
}

void penalised_backward(const TiedModel& model) {
  const sg::Tensor x = model.embedding(tokens(world().rank()).slice(0, 0, 1).slice(1, 0, 2));
  const sg::Tensor loss = model.loss(x, tokens(9).slice(0, 0, 1).slice(1, 0, 2));
  (loss + sg::grad(loss, {x}, {.create_graph = true})[0].square().sum()).backward();
}

/// What `malloc` has handed out, which includes all the bookkeeping.
std::size_t heap_bytes() {
  const struct mallinfo2 heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

}  // namespace

TEST_CASE("the peak of a penalised step does not grow with depth", "[ranks]") {
  struct Peaks {
    std::size_t unit, gathered, gradients, beyond_activations;
  };
  const auto peaks = [](int depth) {
    const TiedModel model(depth, 32);
    const TiedModel plain = sg::clone(model);
    const std::size_t unit = shard_by_blocks(model);
    // The first pass makes the gradients, so that the second adds only what is temporary.
    penalised_backward(plain);
    penalised_backward(model);
    world().barrier();
    const std::size_t activations = rise_of([&] { penalised_backward(plain); });
    world().reset_stats();
    const std::size_t rise = rise_of([&] {
      penalised_backward(model);
      world().barrier();
    });
    return Peaks{unit, world().stats().peak_gathered_bytes, world().stats().peak_gradient_bytes,
                 rise - activations};
  };
  const Peaks shallow = peaks(8);
  const Peaks deep = peaks(32);
  CHECK(shallow.gathered == 2 * shallow.unit);
  CHECK(shallow.gradients == 2 * shallow.unit);
  CHECK(deep.gathered == shallow.gathered);
  CHECK(deep.gradients == shallow.gradients);
  const std::size_t buffers = world().size() == 1 ? 2 : 4;  // one rank reads its units in place
  CHECK(shallow.beyond_activations > (buffers - 1) * shallow.unit);
  CHECK(shallow.beyond_activations <= buffers * shallow.unit);
  CHECK(deep.beyond_activations == shallow.beyond_activations);
}

TEST_CASE("a lockstep step gathers each unit at most twice and reduces it once", "[ranks]") {
  const bool tied = GENERATE(false, true);
  constexpr std::uint64_t kBlocks = 6;
  TiedModel model(kBlocks, 16);
  if (!tied) model.head = sg::nn::Linear(16, TiedModel::kTokens);
  shard_by_blocks(model);
  const std::uint64_t units = kBlocks + (tied ? 1 : 2);
  sg::optim::AdamW optimizer(model.parameters());
  for (int step = 0; step < 3; ++step) {
    CAPTURE(tied, step);
    world().reset_stats();
    optimizer.zero_grad();
    model.loss(model.embedding(tokens(world().rank())), tokens(9)).backward();
    optimizer.step();
    const sg::WorldStats stats = world().stats();
    CHECK(stats.gathers > units);
    CHECK(stats.gathers <= 2 * units + (tied ? 1 : 0));
    CHECK(stats.reductions >= units);
    CHECK(stats.reductions <= units + (tied ? 1 : 0));
  }
}

TEST_CASE("a claimed unit outlives a more recent one, until its graph is dropped", "[ranks]") {
  const bool keeps_graph = GENERATE(true, false);
  const sg::Tensor old = seeded(128, 1).requires_grad_();
  const sg::Tensor recent = seeded(128, 2).requires_grad_();
  const sg::Tensor intruder = seeded(128, 3).requires_grad_();
  const sg::Parameters all{{"old", old}, {"recent", recent}, {"intruder", intruder}};
  sg::shard(all, world(), with_budgets(2 * unit_sizes(all, 0).front()));

  sg::Tensor graph = old.square();
  CHECK(world().stats().claimed_units == 1);
  recent.detach().sum();
  if (!keeps_graph) graph = {};
  CHECK(world().stats().claimed_units == (keeps_graph ? 1 : 0));
  world().reset_stats();
  intruder.detach().sum();
  CHECK(world().stats().evictions == 1);

  // The survivor is read with the intruder, which leaves no room to prefetch anything.
  const sg::Tensor& survivor = keeps_graph ? old : recent;
  const sg::Tensor& evicted = keeps_graph ? recent : old;
  world().reset_stats();
  survivor.detach() + intruder.detach();
  CHECK(world().stats().gathers == 0);
  evicted.detach() + intruder.detach();
  CHECK(world().stats().gathers == 1);
}

TEST_CASE("a barrier frees what no graph claims, and a held view claims nothing", "[ranks]") {
  const Stack model;
  sg::shard(model.parameters(), world(), with_budgets(SIZE_MAX));
  const sg::Tensor view = model.layers[0].weight.t();
  sg::Tensor loss = mean_square(model(batch(0, 0)));
  world().barrier();
  // The first layer's input needs no gradient, so nothing saves its weight.
  CHECK(world().stats().claimed_units == 3);
  CHECK(world().stats().gathered_bytes == 3 * unit_sizes(model.parameters(), 0).front());
  loss.backward();
  CHECK(world().stats().claimed_units == 0);
  world().barrier();
  CHECK(world().stats().gathered_bytes == 0);
}

TEST_CASE("a rank never holds the whole model, and gets the same values", "[ranks]") {
  const Stack whole(16, 64);
  const std::size_t bytes = whole.parameters().numel() * sizeof(double);
  sg::manual_seed(0);
  std::optional<Stack> model;
  world().barrier();
  const std::size_t rise = rise_of([&] {
    model.emplace(16, 64);
    sg::shard(model->parameters(), world());
  });
  CHECK(rise <= bytes / world().size() + 32 * sizeof(double));
  CHECK(distance(model->parameters(), whole.parameters()) == 0);
}

TEST_CASE("10,000 steps leave memory flat", "[ranks][cpu][long]") {
  const Stack model(2);
  sg::shard(model.parameters(), world());
  sg::optim::AdamW optimizer(model.parameters());
  const sg::Tensor x = batch(0, world().rank()).requires_grad_();
  const auto run = [&](int steps) {
    for (int step = 0; step < steps; ++step) {
      optimizer.zero_grad();
      mean_square(sg::grad(model(x).sum(), {x}, {.create_graph = true})[0]).backward();
      optimizer.step();
      // Copies come and go, as in averaging or SAM.
      if (step % 10 == 0) model.parameters().clone();
    }
  };
  run(500);
  const sg::MemoryStats early = sg::memory_stats();
  const std::size_t units = world().stats().units;
  const std::size_t heap = heap_bytes();
  run(10'000);
  CHECK(sg::memory_stats().allocated_bytes == early.allocated_bytes);
  CHECK(sg::memory_stats().system_allocations == early.system_allocations);
  CHECK(world().stats().units == units);
  // MPI's own pools may still grow a little. A leak of one block a step would be 320,000 bytes.
  CHECK(heap_bytes() < heap + 200'000);
}

TEST_CASE("a graph of a million nodes is differentiated and destroyed", "[ranks][cpu][long]") {
  constexpr int kTerms = 333'334;
  const sg::Tensor a = sg::full({}, 2.0).requires_grad_();
  const sg::Tensor b = sg::full({}, 0.5).requires_grad_();
  sg::shard({{"a", a}, {"b", b}}, world(), with_budgets(SIZE_MAX));
  world().barrier();
  // One rank is enough, and the others serve it.
  if (world().rank() == 0) {
    sg::Tensor total = sg::zeros({});
    for (int i = 0; i < kTerms; ++i) total = (total + a * b) * 1;
    total.backward({.retain_graph = true});
    CHECK(world().stats().claimed_units == 2);
  }
  CHECK(world().stats().claimed_units == 0);
  CHECK(a.grad().item<double>() == Approx(0.5 * kTerms / world().size()).epsilon(1e-12));
  CHECK(b.grad().item<double>() == Approx(2.0 * kTerms / world().size()).epsilon(1e-12));
}
