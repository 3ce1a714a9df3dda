#include "tests/support/testing.h"

namespace {

namespace nn = sg::nn;
using sg::Tensor;
using testing::distance;
using testing::seeded;
using testing::world;

nn::Sequential network(const sg::Ranks& across) {
  sg::manual_seed(0);
  return nn::Sequential{nn::Conv1d(2, 8, 3),
                        nn::BatchNorm1d(8, {.across = across}),
                        sg::tanh,
                        nn::Conv1d(8, 4, 1),
                        nn::BatchNorm1d(4, {.momentum = {}, .across = across}),
                        sg::tanh};
}

/// Three steps on these samples, with a penalty on the gradient for them.
void train(const nn::Sequential& model, const Tensor& samples, double weight, bool recomputed) {
  sg::optim::SGD optimizer(model.parameters(), {.lr = 0.02});
  for (int step = 0; step < 3; ++step) {
    const Tensor x = (samples + step).requires_grad_();
    const Tensor y =
        recomputed ? sg::checkpoint([&](const Tensor& in) { return model(in); }, x) : model(x);
    const Tensor fit = (y - 0.5).square().sum();
    const Tensor slope = sg::grad(fit, {x}, {.create_graph = true})[0];
    optimizer.zero_grad();
    (weight * (fit + slope.square().sum())).backward();
    optimizer.step();
  }
}

}  // namespace

TEST_CASE("batch norm follows the statistics of its batches, and uses them in evaluation") {
  nn::BatchNorm2d moving(3, {.momentum = 0.25});
  const nn::BatchNorm2d all(3, {.momentum = {}});
  const Tensor first = seeded({2, 3, 2, 2}, 1) + 5;
  const Tensor second = 3 * seeded({1, 3, 2, 4}, 2);
  for (const Tensor& x : {first, second}) CHECK(distance(moving(x), all(x)) == 0);
  const sg::Dims samples{0, 2, 3};
  CHECK(distance(moving.running_mean, 0.1875 * first.mean(samples) + 0.25 * second.mean(samples)) <
        1e-14);
  CHECK(distance(all.running_var, (sg::var(first, samples) + sg::var(second, samples)) / 2) <
        1e-14);

  moving.eval();
  const Tensor mean = moving.running_mean.reshape({3, 1, 1}).clone();
  CHECK(distance(moving(first),
                 (first - mean) / (moving.running_var.reshape({3, 1, 1}) + 1e-5).sqrt()) < 1e-14);
  CHECK(moving.num_batches_tracked.item<std::int64_t>() == 2);
}

TEST_CASE("batch norm with no state normalises each batch by itself") {
  nn::BatchNorm3d norm(1, {.eps = 0, .affine = false, .track_running_stats = false});
  norm.eval();
  CHECK(norm.state_dict().empty());
  // Far from 0, a variance from the sum of the squares would lose every digit.
  const Tensor x = sg::from_vector<float>({1e6F, 1e6F + 1}, {1, 1, 2, 1, 1});
  CHECK(distance(norm(x).flatten(), sg::from_vector<float>({-1, 1})) < 1e-6);
}

TEST_CASE("with statistics over all ranks, training equals that on the whole batch", "[ranks]") {
  const bool recomputed = GENERATE(false, true);
  // The shares differ in size, and on four ranks one is empty.
  const Tensor all = seeded({3, 2, 5}, 1);
  const nn::Sequential whole = network({});
  const nn::Sequential shared = network(world());
  sg::shard(shared.parameters(), world(), {.unit_bytes = 0, .gather_budget = 0});
  train(shared, all.slice(0, world().rank(), 3, world().size()), world().size(), recomputed);
  const sg::PerRank meant;
  train(whole, all, 1, false);
  CHECK(distance(shared.state_dict(), whole.state_dict()) < 1e-11);
  world().barrier();
}

TEST_CASE("by default a rank has its own statistics, and needs no other rank", "[ranks]") {
  const nn::BatchNorm1d norm(2, {.momentum = 1});
  sg::shard(norm.parameters(), world());
  const Tensor x = seeded({4, 2}, world().rank());
  for (int i = 0; i <= world().rank(); ++i) norm(x);
  CHECK(distance(norm.running_mean, x.mean(0)) < 1e-14);
  world().barrier();
}

TEST_CASE("batch norm keeps one tensor of its input's size") {
  const nn::BatchNorm1d norm(4);
  const Tensor x = seeded({64, 4, 64}, 1).requires_grad_();
  const std::size_t before = sg::memory_stats().allocated_bytes;
  const Tensor y = norm(x).sum();
  CHECK(sg::memory_stats().allocated_bytes - before <
        9 * static_cast<std::size_t>(x.numel()) + 32768);
}

TEST_CASE("batch norm names what it cannot work with, and then changes nothing") {
  const nn::BatchNorm1d norm(3);
  CHECK_ERROR(norm(sg::ones({1, 3})), "has one value a channel");
  CHECK_ERROR(norm(sg::ones({2, 4})), "does not fit the channels of [2, 4]");
  CHECK_ERROR(norm(sg::ones({2, 3, 1, 1})), "BatchNorm1d: [2, 3, 1, 1]");
  CHECK_ERROR(sg::batch_norm(sg::ones({2, 3}), {}, {}), "a running statistic is undefined");
  CHECK(distance(norm.state_dict(), nn::BatchNorm1d(3).state_dict()) == 0);
}
