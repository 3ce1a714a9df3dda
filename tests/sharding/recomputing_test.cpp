// Checkpoints and tiled ops on sharded parameters.

#include "shardgrad/autograd/ops/parts/cross_entropy.h"
#include "tests/sharding/support/models.h"

using namespace testing;

namespace {

/// A penalised step of a language model whose blocks are checkpoints, within one more if `nested`.
void penalised_step(const TiedModel& model, std::int64_t length, bool nested) {
  const auto blocks = [&](sg::Tensor h) {
    for (const Block& block : model.blocks) {
      h = sg::checkpoint([&block](const sg::Tensor& t) { return block(t, {.is_causal = true}); },
                         h);
    }
    return h;
  };
  const sg::Tensor ids = sg::randint(0, TiedModel::kTokens, {1, length});
  const sg::Tensor x = model.embedding(ids);
  const sg::Tensor loss =
      sg::detail::cross_entropy_by_blocks(nested ? sg::checkpoint(blocks, x) : blocks(x),
                                          model.head.weight, ids, {}, 4 * TiedModel::kTokens);
  (loss + sg::grad(loss, {x}, {.create_graph = true})[0].square().sum()).backward();
  world().barrier();
}

/// What the second such step moves, with a block a unit and both budgets at this many units.
sg::WorldStats cost_of_step(int depth, std::int64_t length, std::size_t units, bool nested) {
  const TiedModel model(depth, 8);
  const std::size_t block = model.blocks[0].parameters().numel() * sizeof(double);
  const std::size_t budget = units * unit_sizes(model.parameters(), block).front();
  sg::shard(model.parameters(), world(),
            {.unit_bytes = block, .gather_budget = budget, .gradient_budget = budget});
  penalised_step(model, length, nested);
  world().reset_stats();
  penalised_step(model, length, nested);
  return world().stats();
}

}  // namespace

TEST_CASE("a checkpointed, penalised step gathers a unit four times at any depth", "[ranks][cpu]") {
  for (const int depth : {6, 24}) {
    INFO("depth " << depth);
    const sg::WorldStats stats = cost_of_step(depth, 8, 2, false);
    CHECK(stats.gathers <= 4U * (depth + 1) + 2);
    CHECK(stats.reductions <= 2U * (depth + 1) + 1);
    // An outer checkpoint adds its three replays, its derivative's, and a pass through its twins.
    CHECK(cost_of_step(depth, 8, 2, true).gathers <= 9U * (depth + 1));
  }
}

TEST_CASE("nor does it gather more for a longer text, even with no budget", "[ranks][cpu]") {
  for (const std::size_t units : {0, 2}) {
    CHECK(cost_of_step(3, 200, units, false).gathers == cost_of_step(3, 8, units, false).gathers);
  }
}

TEST_CASE("ranks with texts of other lengths share a tiled loss", "[ranks]") {
  check_on_stack([](Stage& stage, const Stack& model) {
    stage.train(model.parameters(), 2, [&](int step, int rank) {
      const sg::Tensor x = seeded({2 + 3 * rank, 12}, step).requires_grad_();
      const sg::Tensor loss = sg::detail::cross_entropy_by_blocks(
          model(x), model.layers[0].weight, sg::arange(x.size(0)).clamp(0, 11), {}, 24);
      stage.backward(loss + mean_square(sg::grad(loss, {x}, {.create_graph = true})[0]));
    });
  });
}

TEST_CASE("collectives in a checkpoint meet once, whichever ranks recompute", "[ranks]") {
  const Stack model(2);
  sg::shard(model.parameters(), world(), with_budgets(0));
  const auto normalised = [&](const sg::Tensor& x) {
    const sg::Tensor h = model.layer(0, x);
    const sg::Tensor mean = world().all_reduce(h.mean(0), sg::ReduceOp::Mean);
    world().barrier();
    const sg::Tensor spread = world().all_gather((h - mean).square().mean(0)).mean(0);
    return model.layer(1, (h - mean) / (spread + 1).sqrt() + world().broadcast(h.detach(), 0));
  };
  const auto gradients = [&](bool recomputes) {
    const sg::Tensor x = batch(0, world().rank()).requires_grad_();
    sg::Tensor loss = mean_square(recomputes ? sg::checkpoint(normalised, x) : normalised(x));
    for (int order = 0; order < 2; ++order) {
      loss = loss + mean_square(10 * sg::grad(loss, {x}, {.create_graph = true})[0]);
    }
    return sg::grad(loss, model.parameters());
  };
  const sg::Parameters expected = gradients(false);
  CHECK(distance(gradients(true), expected) < 1e-13);
  CHECK(distance(gradients(world().rank() % 2 == 0), expected) < 1e-13);
  world().barrier();
}

TEST_CASE("ranks may use a collective's result in different ways inside checkpoints", "[ranks]") {
  const auto f = [](const sg::Tensor& x) {
    const sg::Tensor h = sg::sin(x);
    const sg::Tensor all = world().all_reduce(h.square());
    // Only the first of these has a derivative that depends on the sum.
    return world().rank() == 0 ? sg::tanh(h * all) : sg::tanh(h) + all;
  };
  const auto slope = [&](int nesting) {
    std::function<sg::Tensor(const sg::Tensor&)> call = f;
    for (int i = 0; i < nesting; ++i) {
      call = [call](const sg::Tensor& t) { return sg::checkpoint(call, t); };
    }
    const sg::Tensor x = seeded(3, world().rank()).requires_grad_();
    sg::Tensor loss = mean_square(call(x));
    for (int order = 0; order < 2; ++order) {
      loss = loss + mean_square(sg::grad(loss, {x}, {.create_graph = true})[0]);
    }
    return sg::grad(loss, {x})[0];
  };
  const sg::Tensor expected = slope(0);
  CHECK(distance(slope(1), expected) < 1e-11);
  CHECK(distance(slope(2), expected) < 1e-11);
  CHECK(distance(slope(world().rank() % 3), expected) < 1e-11);
}

TEST_CASE("a sharded buffer that a checkpoint writes is written once", "[ranks]") {
  const sg::Tensor count = sg::zeros(5);
  sg::shard({{"count", count}}, world());
  const sg::Tensor x = seeded(3, 1).requires_grad_();
  const auto f = [&](const sg::Tensor& h) {
    count.add_(1);
    return sg::exp(2 * h);
  };
  const sg::Tensor y = sg::checkpoint(f, x).sum();
  if (world().rank() == 0) sg::grad(y, {x}, {.create_graph = true})[0].sum().backward();
  CHECK(distance(count, sg::ones(5)) == 0);
  world().barrier();
}

TEST_CASE("a sharded Hessian product through checkpoints holds no full-size gradient",
          "[ranks][cpu]") {
  const Stack model(24, 64);
  sg::shard(model.parameters(), world(), with_budgets(0));
  const auto layers = [&](sg::Tensor h) {
    for (std::size_t i = 0; i < model.layers.size(); ++i) {
      h = sg::checkpoint([&, i](const sg::Tensor& t) { return model.layer(i, t); }, h);
    }
    return h;
  };
  const sg::Tensor x = seeded({1, 64}, world().rank());
  const sg::Parameters v = sg::randn_like(model.parameters());
  sg::Parameters plain, recomputed;
  const std::size_t without =
      rise_of([&] { plain = sg::hvp(mean_square(model(x)), model.parameters(), v); });
  const std::size_t with = rise_of(
      [&] { recomputed = sg::hvp(mean_square(sg::checkpoint(layers, x)), model.parameters(), v); });
  CHECK(distance(recomputed, plain) < 1e-14);
  CHECK(with < without + 2 * 64 * 64 * sizeof(double));
  world().barrier();
}
