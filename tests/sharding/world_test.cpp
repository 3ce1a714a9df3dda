// A World's collectives, meetings and lifetime.

#include <shardgrad/sharding/from_mpi.h>

#include <cmath>
#include <thread>

#include "tests/sharding/support/models.h"
#include "tests/sharding/support/stage.h"

using namespace testing;

namespace {

bool first() { return world().rank() == 0; }

/// Checks that a sharded model's gradient is the mean over a World's ranks, of these batches.
void check_mean_gradient(sg::World& ranks, const std::function<int(int rank)>& batch_of) {
  const Stack model;
  const Stack plain = sg::clone(model);
  sg::shard(model.parameters(), ranks, with_budgets(0));
  mean_square(model(batch(0, batch_of(ranks.rank())))).backward();
  for (int rank = 0; rank < ranks.size(); ++rank) {
    (mean_square(plain(batch(0, batch_of(rank)))) / ranks.size()).backward();
  }
  CHECK(distance(model.parameters().grads(), plain.parameters().grads()) < 1e-12);
}

}  // namespace

TEST_CASE("broadcast and all_reduce take any shape and type", "[ranks]") {
  const int ranks = world().size();
  const int root = ranks - 1;
  for (const sg::Dims& shape : {sg::Dims{}, sg::Dims{0, 2}, sg::Dims{1}, sg::Dims{37, 5}}) {
    CAPTURE(shape);
    sg::Tensor total = sg::zeros(shape);
    for (int rank = 0; rank < ranks; ++rank) total = total + seeded(shape, rank);
    const sg::Tensor own = seeded(shape, world().rank());
    CHECK(distance(world().broadcast(own.t(), root), seeded(shape, root).t()) == 0);
    CHECK(distance(world().all_reduce(own.t()), total.t()) < 1e-14);
    CHECK(distance(world().all_reduce(own, sg::ReduceOp::Mean), total / ranks) < 1e-14);
  }
  const std::int64_t large = (std::int64_t{1} << 55) + 1;
  CHECK(world().all_reduce(sg::from_vector<std::int64_t>({large})).item<std::int64_t>() ==
        ranks * large);
  CHECK(world().all_reduce(sg::from_vector<bool>({true})).item<int>() == ranks);
  const sg::Tensor half = world().all_reduce(sg::ones(3, {.dtype = sg::DType::BFloat16}));
  CHECK(half.dtype() == sg::DType::BFloat16);
  CHECK(distance(half, sg::full(3, ranks)) == 0);
  CHECK_ERROR(world().broadcast(half, ranks), "there is no rank");
}

TEST_CASE("all_gather, a maximum and a minimum keep every value, of any type", "[ranks]") {
  using sg::DType;
  for (const DType dtype : {DType::Bool, DType::Int64, DType::BFloat16, DType::Float64}) {
    for (const sg::Dims& shape : {sg::Dims{}, sg::Dims{0, 2}, sg::Dims{7, 5}}) {
      CAPTURE(shape, to_string(dtype));
      std::vector<sg::Tensor> parts;
      for (int rank = 0; rank < world().size(); ++rank) {
        sg::Tensor x = (9 * seeded(shape, rank)).relu() - (dtype == DType::Bool ? 0 : 4);
        if (sg::is_floating(dtype)) x = x.masked_fill(x > 8, rank % 2 == 0 ? -INFINITY : NAN);
        parts.push_back(x.to(dtype).t());
      }
      const sg::Tensor own = parts[world().rank()];
      const sg::Tensor all = sg::stack(parts);
      CHECK(world().all_gather(own).dtype() == dtype);
      CHECK(distance(world().all_gather(own), all) == 0);
      CHECK(distance(world().all_reduce(own, sg::ReduceOp::Max), all.amax(0)) == 0);
      CHECK(distance(world().all_reduce(own, sg::ReduceOp::Min), all.amin(0)) == 0);
    }
  }
  CHECK(std::signbit(world().all_gather(sg::full({}, -0.0))[0].item<double>()));
  CHECK_ERROR(world().all_gather(sg::ones({1, 1, 1, 1, 1, 1, 1, 1})), "all_gather: [1, 1, 1, 1, ");
  if (world().size() == 1) return;
  const sg::Tensor total = world().all_gather(sg::ones(2).requires_grad_()).sum();
  CHECK_ERROR(first() ? total.backward() : world().barrier(), "0: backward through all_gather");
  const sg::ReduceOp op = first() ? sg::ReduceOp::Max : sg::ReduceOp::Min;
  CHECK_ERROR(world().all_reduce(sg::ones(2), op), "rank 0: all_reduce to a maximum");
}

TEST_CASE("a maximum over ranks keeps NaNs and extreme integers, and copies no rank's", "[ranks]") {
  const bool last = world().rank() == world().size() - 1;
  const sg::Tensor odd = sg::from_vector<double>({last ? NAN : 1.0, -INFINITY, last ? -3.0 : -2.0});
  const sg::Tensor wide =
      sg::from_vector<std::int64_t>({last ? INT64_MIN : 0, last ? INT64_MAX : 0});
  for (const sg::Tensor& own : {odd, wide}) {
    const sg::Tensor all = world().all_gather(own);
    CHECK(distance(world().all_reduce(own, sg::ReduceOp::Max), all.amax(0)) == 0);
    CHECK(distance(world().all_reduce(own, sg::ReduceOp::Min), all.amin(0)) == 0);
  }
  CHECK(world().all_reduce(wide, sg::ReduceOp::Min)[0].item<std::int64_t>() == INT64_MIN);
  // What a rank sends stays below a bound, however many ranks there are.
  world().reset_stats();
  (void)world().all_reduce(sg::arange(1200), sg::ReduceOp::Max);
  CHECK(world().stats().sent_bytes == 2 * 9600 / world().size() * (world().size() - 1U));
}

TEST_CASE("a maximum over ranks has the derivatives of amax, ties included", "[ranks]") {
  check_on_stack([](Stage& stage, const Stack& model) {
    std::vector<sg::Tensor> own;
    stage.each_rank([&](int rank) { own.push_back(model(batch(0, rank / 2))); });
    const sg::Tensor spread = stage.sharded()
                                  ? world().all_reduce(own[0], sg::ReduceOp::Max) -
                                        2 * world().all_reduce(own[0], sg::ReduceOp::Min)
                                  : sg::stack(own).amax(0) - 2 * sg::stack(own).amin(0);
    const sg::Tensor loss = stage.objective([&](int rank) { return sg::sin(spread + rank).sum(); });
    sg::grad(loss, model.parameters(), {.create_graph = true}).norm().backward();
    stage.note("gradient", model.parameters().grads());
  });
}

TEST_CASE("all_gather has derivatives of any order, as a contrastive loss needs", "[ranks]") {
  check_on_stack([](Stage& stage, const Stack& model) {
    std::vector<sg::Tensor> own;
    stage.each_rank([&](int rank) { own.push_back(model(batch(0, rank))); });
    const sg::Tensor all = stage.sharded() ? world().all_gather(own[0]) : sg::stack(own);
    const sg::Tensor loss = stage.objective([&](int rank) {
      return sg::logsumexp(model(batch(1, rank)).matmul(all.flatten(0, 1).t()), 1).mean();
    });
    sg::grad(loss, model.parameters(), {.create_graph = true}).norm().backward();
    stage.note("gradient", model.parameters().grads());
  });
}

TEST_CASE("all_reduce has derivatives of any order, as batch statistics need", "[ranks]") {
  check_on_stack([](Stage& stage, const Stack& model) {
    const sg::Tensor centre =
        stage.all_reduce([&](int rank) { return model(batch(0, rank)).mean(0); });
    const sg::Tensor loss =
        stage.objective([&](int rank) { return mean_square(model(batch(1, rank) - centre)); });
    sg::grad(loss, model.parameters(), {.create_graph = true}).norm().backward();
    stage.note("gradient", model.parameters().grads());
  });
}

TEST_CASE("parameters made from data take rank 0's values", "[ranks]") {
  const sg::Tensor weight = seeded({50, 3}, world().rank()).requires_grad_();
  const sg::Tensor earlier = weight.square().sum();
  sg::shard({{"weight", weight}}, world());
  CHECK(distance(weight, seeded({50, 3}, 0)) == 0);
  if (!first()) CHECK_ERROR(earlier.backward(), "'weight', which was written");
}

TEST_CASE("in-place writes reach every rank, through views too", "[ranks]") {
  check_on_stack([](Stage& stage, const Stack& model) {
    // Its claims keep gathered copies, which the writes must drop.
    const sg::Tensor graph = model(batch(0, 0));
    const sg::NoGrad unrecorded;
    model.layers[1].weight.t().slice(0, 3, 9, 2).fill_(0.5);
    model.layers[2].weight.add_(seeded(12, 1)).clamp_(-1, 1);
    model.layers[3].weight.copy_(model.layers[3].weight.t());
    model.layers[0].weight.mul_(model.layers[1].weight);
    stage.note("output", model(batch(0, 0)));
    stage.note("parameter", model.parameters());
  });
}

TEST_CASE("meetings that differ in any part throw on every rank and change nothing", "[ranks]") {
  if (world().size() == 1) return;
  const Stack model;
  const sg::Parameters p = model.parameters();
  const sg::Parameters start = p.clone();
  sg::shard(p, world(), with_budgets(0));
  mean_square(model(batch(0, 0))).backward();
  const sg::Tensor& weight = model.layers[0].weight;

  CHECK_ERROR(first() ? world().barrier() : p.zero_grad(), "rank 0: barrier");
  CHECK_ERROR(sg::optim::SGD(p, {.lr = first() ? 0.25 : 0.5}).step(), "lr = 0.25");
  CHECK_ERROR(model.layers[first() ? 0 : 1].parameters().mul_(2), "mul_ on 'layers.1.weight'");
  CHECK_ERROR(first() ? world().barrier() : void(p.norm()), "'layers.0.weight' and 7 more");
  CHECK_ERROR(weight.detach()[first() ? 0 : 1].zero_(), "different meetings");
  CHECK_ERROR(weight.detach().add_(seeded(12, world().rank())), "must be the same on every rank");
  CHECK_ERROR(world().all_reduce(sg::ones(first() ? 2 : 3)), "elements = 3");
  CHECK_ERROR(world().broadcast(sg::ones(2), first() ? 0 : 1), "root = 1");

  const std::array sums{world().all_reduce(weight.sum()), world().all_reduce(weight.sum())};
  CHECK_ERROR(sums[first() ? 0 : 1].backward(), "backward through all_reduce");
  const auto slopes = [&] { return sg::grad(model(batch(0, 0)).sum(), p, {.create_graph = true}); };
  const std::array norms{slopes().norm(), slopes().norm()};
  CHECK_ERROR(norms[first() ? 0 : 1].backward(), "backward through grad");

  CHECK(distance(p, start) == 0);
  CHECK(weight.grad().defined());
}

TEST_CASE("a reducing grad that fails on one rank throws on all, naming it", "[ranks]") {
  const Stack model;
  sg::shard(model.parameters(), world(), with_budgets(0));
  const sg::Tensor h = model(batch(0, 0));
  CHECK_ERROR(sg::grad(model(first() ? tripwire(h) : h).sum(), model.parameters()),
              first() ? "tripped" : "rank 0: tripped");
  CHECK_FALSE(model.layers[3].weight.grad().defined());
}

TEST_CASE("a divergent run repeats bit for bit, however the ranks are delayed", "[ranks]") {
  const auto run = [](int slow_rank) {
    sg::manual_seed(0);
    const Stack model(6);
    sg::shard(model.parameters(), world(), with_budgets(3000));
    for (int micro = 0; micro < 2 + world().rank(); ++micro) {
      sg::Tensor x = batch(micro, world().rank());
      for (int i = micro % 2; i < 6; i += 1 + world().rank() % 2) x = model.layer(i, x);
      if (world().rank() == slow_rank) std::this_thread::sleep_for(std::chrono::milliseconds(10));
      mean_square(x).backward();
    }
    return model.parameters().grads();
  };
  const sg::Parameters once = run(0);
  CHECK(distance(once, run(world().size() - 1)) == 0);
}

TEST_CASE("another thread may drop sharded tensors, but not pin them", "[ranks]") {
  std::optional<Stack> model(std::in_place);
  world().barrier();
  const std::size_t units = world().stats().units;
  sg::shard(model->parameters(), world());
  sg::Tensor graph = (*model)(batch(0, 0));
  std::string error;
  std::thread([&] {
    error = error_of([&] { model->layers[0].weight.sum(); });
    graph = {};
    model.reset();
  }).join();
  CAPTURE(error);
  CHECK(error.find("only the thread that made a World") != std::string::npos);
  world().barrier();
  CHECK(world().stats().units == units);
}

TEST_CASE("Worlds come in turn, and tensors that outlive one say so", "[ranks]") {
  world().barrier();
  const std::size_t bytes = sg::memory_stats().allocated_bytes;
  for (int turn = 0; turn < 2; ++turn) {
    const Stack model;
    sg::Tensor loss;
    {
      sg::World inner;
      check_mean_gradient(inner, [](int rank) { return rank; });
      sg::shard(model.parameters(), inner);
      model(batch(0, 0)).sum().backward();
      loss = model.layers[0].weight.square().sum();
    }
    CHECK(sg::memory_stats().allocated_bytes == bytes + sizeof(double));
    CHECK(model.layers[0].weight.shape() == sg::Dims{12, 12});
    CHECK_ERROR(model(batch(0, 0)), "its World has ended");
    CHECK_ERROR(loss.backward(), "its World has ended");
    CHECK_ERROR(model.layers[0].weight.grad(), "its World has ended");
    CHECK_ERROR(model.parameters().zero_grad(), "its World has ended");
  }
}

TEST_CASE("a rank that has dropped its model serves the others from the shutdown", "[ranks]") {
  world().barrier();
  sg::World inner;
  const Stack model;
  const sg::Tensor expected = model(batch(0, 0));
  sg::shard(model.parameters(), inner, with_budgets(0));
  if (!first()) return;
  const sg::Tensor output = model(batch(0, 0));
  CHECK(distance(output, expected) == 0);
  output.sum().backward();
  CHECK(model.layers[0].weight.grad().defined());
}

TEST_CASE("a rank that leaves its World early makes the others throw", "[ranks]") {
  world().barrier();
  sg::World inner;
  if (first()) return;
  CHECK_ERROR(inner.barrier(), "rank 0: the end of its World");
  CHECK_ERROR(inner.barrier(), "its World has ended");
}

TEST_CASE("a World on part of the ranks leaves the others and the outer World alone", "[ranks]") {
  const sg::Tensor draw = sg::randn(4);
  const int parity = world().rank() % 2;
  world().barrier();
  {
    MPI_Comm half = MPI_COMM_NULL;
    MPI_Comm_split(MPI_COMM_WORLD, parity, 0, &half);
    sg::World inner({.communicator = sg::from_mpi(half)});
    MPI_Comm_free(&half);
    CHECK(inner.rank() == world().rank() / 2);
    sg::manual_seed(0);
    CHECK(distance(sg::randn(4), draw) == 0);  // and so not what the other half draws
    CHECK(inner.size() == (world().size() + 1 - parity) / 2);
    for (int i = 0; i <= parity; ++i) {
      check_mean_gradient(inner, [&](int rank) { return 2 * rank + parity; });
    }
  }
  sg::manual_seed(0);
  CHECK(distance(sg::randn(4), draw) == 0);
}

TEST_CASE("Worlds may end in any order, and the ranks go on drawing their own data", "[ranks]") {
  const sg::Tensor draw = sg::randn(4);
  world().barrier();
  auto older =
      std::make_unique<sg::World>(sg::WorldOptions{.communicator = sg::from_mpi(MPI_COMM_SELF)});
  auto newer = std::make_unique<sg::World>();
  for (auto* ending : {&older, &newer}) {
    ending->reset();
    sg::manual_seed(0);
    CHECK(distance(sg::randn(4), draw) == 0);
  }
}

TEST_CASE("a World refuses bad options", "[ranks]") {
  CHECK_ERROR(sg::World({.communicator = sg::from_mpi(MPI_COMM_NULL)}), "MPI_COMM_NULL");
  CHECK_ERROR(sg::World({.timeout_seconds = 0}), "must be positive");
}
