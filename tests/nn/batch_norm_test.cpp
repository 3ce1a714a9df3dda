#include "tests/support/scratch.h"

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

TEST_CASE("over all ranks, three orders of derivatives are those of the whole batch", "[ranks]") {
  // The ranks have weights of their own, and in the second case only rank 0's samples have a graph.
  const bool all_need_x = GENERATE(true, false);
  const int ranks = world().size();
  const int rank = world().rank();
  std::vector<Tensor> samples;
  std::vector<Tensor> weights;
  for (int i = 0; i < ranks; ++i) {
    samples.push_back(seeded({i + 1, 2, 3}, i).requires_grad_(all_need_x || i == 0));
    weights.push_back(seeded({2}, 10 + i).requires_grad_());
  }
  // Each order is the gradient of the sum of the sines of the one before.
  const auto derivatives = [](const Tensor& y, std::vector<Tensor> inputs, int order) {
    std::erase_if(inputs, [](const Tensor& input) { return !input.requires_grad(); });
    std::vector<Tensor> terms{y};
    for (int done = 1; done <= order; ++done) {
      Tensor loss = sg::zeros({});
      for (const Tensor& term : terms) loss = loss + term.sin().sum();
      terms = sg::grad(loss, inputs, {.create_graph = done < order});
    }
    return terms;
  };
  // At the third order, the ranks must all go back through the gradient of their samples.
  for (int order = 1; order <= (all_need_x ? 3 : 2); ++order) {
    const Tensor own = sg::batch_norm(samples[rank], {}, {}, weights[rank], {},
                                      {.training = true, .across = world()});
    const std::vector<Tensor> got = derivatives(own, {weights[rank], samples[rank]}, order);

    std::vector<Tensor> gains;
    std::vector<Tensor> inputs = weights;
    for (int i = 0; i < ranks; ++i) {
      gains.push_back(weights[i].reshape({1, 2, 1}).expand({i + 1, 2, 1}));
      inputs.push_back(samples[i]);
    }
    const Tensor all = sg::cat(samples);
    const Tensor centred = all - all.mean({0, 2}, true);
    const Tensor whole = centred / (centred.square().mean({0, 2}, true) + 1e-5).sqrt();
    const std::vector<Tensor> expected = derivatives(whole * sg::cat(gains), inputs, order);
    CAPTURE(order);
    CHECK(distance(got[0], expected[rank]) < 1e-9);
    if (got.size() > 1) CHECK(distance(got[1], expected[ranks + rank]) < 1e-9);
  }
}

TEST_CASE("a rank with no graph of its own still serves the others' batch norm", "[ranks]") {
  const Tensor all = seeded({2 * world().size(), 3}, 1).requires_grad_();
  const bool first = world().rank() == 0;
  const Tensor x = all.slice(0, 2 * world().rank(), 2 * world().rank() + 2).detach();
  x.requires_grad_(first);
  const sg::BatchNormOptions shared{.training = true, .across = world()};
  const auto loss = [&](const Tensor& in) {
    return sg::batch_norm(in, {}, {}, {}, {}, shared).sin();
  };
  (GENERATE(false, true) ? sg::checkpoint(loss, x) : loss(x)).sum().backward();
  const Tensor whole = sg::batch_norm(all, {}, {}, {}, {}, {.training = true}).sin().sum();
  const Tensor expected = sg::grad(whole, {all})[0].slice(0, 0, 2);
  CHECK((first ? distance(x.grad(), expected) < 1e-9 : !x.grad().defined()));
}

TEST_CASE("running statistics may be views, or be differentiated") {
  const Tensor x = seeded({4, 3}, 1);
  const Tensor both = sg::ones({3, 2});
  sg::batch_norm(x, both.select(1, 0), both.select(1, 1), {}, {},
                 {.training = true, .momentum = 1});
  CHECK(distance(both, sg::stack({x.mean(0), sg::var(x, 0)}, 1)) < 1e-14);

  const Tensor mean = seeded({3}, 2).requires_grad_();
  const Tensor variance = (seeded({3}, 3).abs() + 1).requires_grad_();
  const Tensor weight = seeded({3}, 4);
  const Tensor got = sg::batch_norm(x, mean, variance, weight, weight).sin().sum();
  const Tensor expected = ((x - mean) / (variance + 1e-5).sqrt() * weight + weight).sin().sum();
  CHECK(distance(sg::cat(sg::grad(got, {mean, variance})),
                 sg::cat(sg::grad(expected, {mean, variance}))) < 1e-13);
}

TEST_CASE("in evaluation, an infinite sample leaves the samples' gradients finite") {
  const Tensor x = sg::from_vector<double>({INFINITY, 1, 2, 3}, {4, 1}).requires_grad_();
  const Tensor weight = sg::full(1, 3.0).requires_grad_();
  const Tensor y = sg::batch_norm(x, sg::zeros(1), sg::full(1, 4.0), weight, {}, {.eps = 0});
  const Tensor dx = sg::grad(y.sum(), {x, weight}, {.create_graph = true})[0];
  CHECK(distance(dx, sg::full({4, 1}, 1.5)) == 0);
  CHECK(sg::grad(dx.sum(), {weight})[0].item<double>() == 2);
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
  const Tensor y = norm(x + 1).sum();
  CHECK(sg::memory_stats().allocated_bytes - before <
        9 * static_cast<std::size_t>(x.numel()) + 32768);

  // With constant statistics and weights, it needs none.
  const Tensor ones = sg::ones(4);
  const std::size_t between = sg::memory_stats().allocated_bytes;
  const Tensor frozen = sg::batch_norm(x + 1, ones, ones, ones, ones).sum();
  CHECK(sg::memory_stats().allocated_bytes - between < 32768);
}

TEST_CASE("batch norm names what it cannot work with, and then changes nothing") {
  const nn::BatchNorm1d norm(3);
  CHECK_ERROR(norm(sg::ones({1, 3})), "has one value a channel");
  CHECK_ERROR(norm(sg::ones({2, 4})), "does not fit the channels of [2, 4]");
  CHECK_ERROR(norm(sg::ones({2, 3, 1, 1})), "BatchNorm1d: [2, 3, 1, 1]");
  CHECK_ERROR(sg::batch_norm(sg::ones({2, 3}), {}, {}), "a running statistic is undefined");
  CHECK(distance(norm.state_dict(), nn::BatchNorm1d(3).state_dict()) == 0);
}

TEST_CASE("ranks that are at different layers of one width throw", "[ranks]") {
  if (world().size() == 1) return;
  const bool affine = GENERATE(false, true);
  const nn::BatchNorm1d first(3, {.affine = affine, .across = world()});
  const nn::BatchNorm1d second(3, {.affine = affine, .across = world()});
  sg::Parameters all;
  all.add("first", first.parameters());
  all.add("second", second.parameters());
  if (affine) sg::shard(all, world());
  CHECK_ERROR((world().rank() == 0 ? first : second)(seeded({4, 3}, 1)), "different meetings");
  CHECK(distance(first.running_mean + second.running_mean, sg::zeros(3)) == 0);
  world().barrier();
}

TEST_CASE("a save weighs the ranks' running statistics by their batches", "[ranks]") {
  const testing::SharedScratch folder;
  const nn::BatchNorm1d expert(3, {.momentum = 1});
  sg::shard(expert.parameters(), world());
  const Tensor x = seeded({4, 3}, 1);
  const int rank = world().rank();
  const int last = world().size() - 1;
  if (last == 0) return;
  for (int batch = 0; batch < rank; ++batch) expert(x + rank);
  sg::save(expert.state_dict(), folder / "m");
  sg::load(expert.state_dict(), folder / "m");
  CHECK(distance(expert.running_mean, x.mean(0) + (2 * last + 1) / 3.0) < 1e-12);
}

TEST_CASE("sharded running statistics move by the mean of the ranks' moves", "[ranks]") {
  const bool across = GENERATE(false, true);
  const nn::BatchNorm1d norm(20, {.momentum = 0.5, .across = across ? world() : sg::Ranks()});
  sg::shard(norm.state_dict(), world());
  const Tensor x = seeded({4, 20}, 1);
  for (int batch = 0; batch < 2; ++batch) norm(x + world().rank());
  CHECK(norm.running_mean.is_sharded());
  CHECK(distance(norm.running_mean, 0.75 * (x.mean(0) + (world().size() - 1) / 2.0)) < 1e-12);
  world().barrier();
}

TEST_CASE("bfloat16 running statistics reach those of the data") {
  const Tensor x = sg::from_vector<float>({8, 9, 10, 10, 11, 12}, {6, 1}).to(sg::DType::BFloat16);
  nn::BatchNorm1d norm(1, {.momentum = 0.03});
  norm.to(sg::DType::BFloat16);
  CHECK(norm.running_mean.dtype() == sg::DType::Float32);
  const Tensor mean = sg::zeros(1, {.dtype = x.dtype()});
  const Tensor variance = sg::ones(1, {.dtype = x.dtype()});
  const auto follow = [&] {
    sg::batch_norm(x, mean, variance, {}, {}, {.training = true, .momentum = 0.03});
  };
  for (int batch = 0; batch < 300; ++batch) {
    norm(x);
    follow();
  }
  CHECK(mean.item<double>() == 10);
  CHECK(variance.item<double>() == 2);
  CHECK(std::abs(norm.running_mean.item<double>() - 10 * (1 - std::pow(0.97, 300))) < 1e-4);
  norm.eval();
  CHECK(norm(x).dtype() == x.dtype());
  CHECK(distance(norm(x), (x.to(sg::DType::Float64) - 10) / std::sqrt(2)) < 0.01);
  mean.fill_(-100);
  follow();
  CHECK(mean.item<double>() == -96.5);
}
