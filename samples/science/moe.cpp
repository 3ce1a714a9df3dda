// A mixture of experts, each a unit of its own. Ranks have different data, so they run different
// experts and skip the rest, with no padding and no dummy pass. The result is checked against an
// unsharded copy that sees every rank's data.

#include "job/job.h"

namespace {

namespace sg = shardgrad;
namespace nn = sg::nn;

constexpr std::int64_t kWidth = 8;
constexpr std::int64_t kExperts = 8;
constexpr std::int64_t kChosen = 2;
constexpr std::int64_t kTopics = 4;
constexpr double kTolerance = 1e-6;

struct Mixture : nn::Module {
  nn::Linear router{kWidth, kExperts};
  std::vector<nn::Sequential> experts;

  Mixture() {
    for (std::int64_t i = 0; i < kExperts; ++i) {
      experts.emplace_back(nn::Linear(kWidth, 16), sg::silu, nn::Linear(16, kWidth));
    }
  }

  void visit(nn::Visitor& v) override {
    v("router", router);
    v("experts", experts);
  }

  sg::TopK route(const sg::Tensor& x) const { return sg::topk(router(x), kChosen); }

  sg::Tensor operator()(const sg::Tensor& x) const {
    const auto [scores, chosen] = route(x);
    const sg::Tensor gates = sg::softmax(scores, -1);
    sg::Tensor y = sg::zeros_like(x);
    for (std::int64_t i = 0; i < kExperts; ++i) {
      const sg::Tensor rows = sg::nonzero(chosen == i).select(1, 0);
      if (rows.numel() == 0) continue;
      const sg::Tensor gate = sg::index_select((gates * (chosen == i)).sum(-1, true), 0, rows);
      y = sg::index_add(y, 0, rows, gate * experts[i](sg::index_select(x, 0, rows)));
    }
    return y;
  }
};

struct Batch {
  sg::Tensor x, y;
};

/// Each topic is a cloud of points with a linear map of its own. A batch is of one topic.
struct Topics {
  sg::Generator generator{1};
  sg::Tensor centres = 2 * sg::randn({kTopics, kWidth}, {.generator = &generator});
  sg::Tensor maps = sg::randn({kTopics, kWidth, kWidth}, {.generator = &generator});

  Batch batch(std::int64_t step, int rank) const {
    sg::Generator own{static_cast<std::uint64_t>(rank) + 2, static_cast<std::uint64_t>(step)};
    const std::int64_t topic = (step + rank) % kTopics;
    const sg::Tensor offsets = 0.4 * sg::randn({32, kWidth}, {.generator = &own});
    return {centres[topic] + offsets, offsets.matmul(maps[topic])};
  }
};

/// Trains on the mean loss of the ranks from `first` up to `last`.
void train(const Mixture& model, const Topics& topics, std::int64_t steps, int first, int last) {
  sg::optim::AdamW optimizer(model.parameters());
  for (std::int64_t step = 0; step < steps; ++step) {
    optimizer.zero_grad();
    for (int rank = first; rank < last; ++rank) {
      const Batch batch = topics.batch(step, rank);
      (sg::mse_loss(model(batch.x), batch.y) / (last - first)).backward();
    }
    optimizer.set_lr(2e-2 * static_cast<double>(steps - step) / static_cast<double>(steps));
    optimizer.step();
  }
}

}  // namespace

int main(int argc, char** argv) {
  std::int64_t steps = 2000;
  samples::Flags flags("Trains a mixture of experts whose ranks route to different experts.");
  flags.integer("--steps", steps, "Steps of AdamW");

  return samples::run_job(argc, argv, flags, [&](sg::World& world) {
    sg::set_default_dtype(sg::DType::Float64);
    const Topics topics;
    const Mixture model;
    const Mixture unsharded = sg::clone(model);
    sg::shard(model.parameters(), world, {.unit_bytes = 2304});  // the size of one expert
    train(model, topics, steps, world.rank(), world.rank() + 1);

    const Batch batch = topics.batch(steps, world.rank());
    const sg::Tensor load = sg::one_hot(model.route(batch.x).indices, kExperts).sum({0, 1});
    samples::say(world, "rows that each rank sends to each expert:\n{}",
                 to_string(world.all_gather(load)));
    const sg::Tensor missed = sg::mse_loss(model(batch.x), batch.y) / batch.y.square().mean();
    const auto unexplained = world.all_reduce(missed.detach(), sg::ReduceOp::Mean).item<double>();
    samples::say(world, "variance left unexplained: {:.2f}%", 100 * unexplained);

    // Rank 0 does the rest alone. The others serve its gathers while they wait for it.
    if (world.rank() != 0) return;
    const sg::PerRank alone;
    train(unsharded, topics, steps, 0, world.size());
    double gap = 0;
    for (const auto& [name, weight] : model.parameters()) {
      gap += (weight - unsharded.parameters()[name]).norm().item<double>();
    }
    samples::say(world, "distance from the unsharded model's weights: {:.1e}", gap);
    if (!(gap < kTolerance)) throw std::runtime_error("the sharded weights are not the same");
    if (!(unexplained < 0.05)) throw std::runtime_error("the fit is poor; take more steps");
  });
}
