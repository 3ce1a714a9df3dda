// One rank runs out of memory, and the job goes on.

#include "tests/sharding/support/models.h"
#include "tests/sharding/support/stage.h"

using namespace testing;

namespace {

void leave_room_for(std::size_t bytes) {
  sg::set_memory_limit(sg::memory_stats().allocated_bytes + bytes);
}

}  // namespace

TEST_CASE("running out of memory throws, and training goes on with a smaller batch", "[ranks]") {
  check_on_stack([](Stage& stage, const Stack& model) {
    if (stage.sharded()) {
      if (world().rank() == world().size() - 1) leave_room_for(300'000);
      // Some of these fail in the forward pass, some in the backward pass, and some in a transfer.
      std::int64_t rows = 1000;
      for (bool fits = false; !fits; rows -= 25) {
        double failed = 0;
        try {
          mean_square(model(sg::randn({rows, 12}))).backward();
        } catch (const sg::OutOfMemory&) {
          failed = 1;
        }
        fits = world().all_reduce(sg::full({}, failed)).item<double>() == 0;
      }
      CHECK(rows < 700);
    }
    stage.train(model.parameters(), 2,
                [&](int step, int rank) { stage.backward(mean_square(model(batch(step, rank)))); });
    sg::set_memory_limit({});
  });
}

TEST_CASE("a transfer that one rank has no room for leaves the meetings in step", "[ranks]") {
  if (world().size() == 1) return;
  const Stack model(2, 128);
  sg::shard(model.parameters(), world(), with_budgets(0));
  const sg::Tensor x = seeded({1, 128}, world().rank());
  const auto slopes = [&](const sg::Tensor& loss) {
    return sg::grad(loss, model.parameters(), {.allow_unused = true});
  };
  const sg::Parameters expected = slopes(mean_square(model(x)));

  // The last rank has nothing to differentiate, and waits at the end of the others' pass.
  const bool idle = world().rank() == world().size() - 1;
  const sg::Tensor loss = idle ? sg::zeros({}) : mean_square(model(x));
  world().barrier();
  if (idle) leave_room_for(50'000);
  CHECK_THROWS_AS(slopes(loss), sg::OutOfMemory);
  CHECK_ERROR(model(x), "a gather or reduction could not start");
  if (!idle) CHECK_THROWS_AS(model(x), sg::OutOfMemory);
  if (idle) CHECK_NOTHROW(world().barrier());
  sg::set_memory_limit({});
  if (!idle) CHECK_NOTHROW(world().barrier());
  CHECK(distance(slopes(mean_square(model(x))), expected) == 0);
}

TEST_CASE("a collective that one rank has no room for is out of memory on all", "[ranks]") {
  const sg::Tensor x = sg::full(10'000, world().rank());
  world().barrier();
  if (world().rank() == 0) leave_room_for(50'000);
  CHECK_THROWS_AS(world().all_gather(x), sg::OutOfMemory);
  CHECK_THROWS_AS(world().all_reduce(x, sg::ReduceOp::Max), sg::OutOfMemory);
  CHECK_THROWS_AS(world().all_reduce(x), sg::OutOfMemory);
  CHECK_THROWS_AS(world().broadcast(x), sg::OutOfMemory);
  sg::set_memory_limit({});
  CHECK(distance(world().all_gather(x).amin(1), sg::arange(world().size())) == 0);
}

TEST_CASE("gradients that one rank has no room to set leave the old ones", "[ranks]") {
  const sg::Parameters p{{"w", seeded(10'000, 1).requires_grad_()}};
  sg::shard(p, world());
  p.set_grads(p);
  const sg::Parameters held = p.grads();
  const sg::Parameters zeros = sg::zeros_like(p);
  if (world().rank() == 0) leave_room_for(1000);
  CHECK_THROWS_AS(p.set_grads(zeros), sg::OutOfMemory);
  sg::set_memory_limit({});
  CHECK(distance(p.grads(), p) == 0);
  world().barrier();
}

TEST_CASE("state that one rank has no room for is out of memory on all, and no step", "[ranks]") {
  check_on_stack([](Stage& stage, const Stack& model) {
    sg::optim::Adam optimizer(model.parameters());
    objective_of(stage, model).backward();
    if (stage.sharded()) {
      world().barrier();
      if (world().rank() == 0) leave_room_for(1000);
      CHECK_THROWS_AS(optimizer.step(), sg::OutOfMemory);
      sg::set_memory_limit({});
    }
    optimizer.step();
    stage.note("parameter", model.parameters());
  });
}

TEST_CASE("idle copies make way for new state, and all go when memory runs out", "[ranks]") {
  const sg::Parameters p{{"trained", sg::ones(1000).requires_grad_()},
                         {"frozen", sg::ones(10'000)}};
  sg::shard(p, world());
  (p[0].sum() * p[1].sum()).backward();
  sg::optim::Adam(p).state_dict();
  CHECK(world().stats().gathered_bytes == unit_sizes(p, 0).front());
  if (world().rank() == 0) sg::set_memory_limit(0);
  CHECK_THROWS_AS(p.clone(), sg::OutOfMemory);
  sg::set_memory_limit({});
  CHECK(world().stats().gathered_bytes == 0);
}
