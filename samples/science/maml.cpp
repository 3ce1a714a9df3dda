// Second-order MAML (Finn, Abbeel and Levine, 2017) on sinusoids: it learns weights from which one
// gradient step fits a new wave. Each rank adapts to tasks of its own, and the outer gradient
// flows back through those steps into the shards.

#include <numbers>

#include "job/job.h"

namespace {

namespace sg = shardgrad;
using Model = sg::nn::Sequential;

constexpr std::int64_t kShots = 10;
constexpr std::int64_t kTasksPerStep = 8;
constexpr double kInnerRate = 0.01;

/// The least error of a model that does not adapt, which is that of the mean wave:
/// E[a²] / 2 − E[a]² (2 / π)² E[cos² x], for a in [0.1, 5], a phase in [0, π] and x in [−5, 5].
constexpr double kBestWithoutAdapting = 3.0;

struct Points {
  sg::Tensor x, y;
};

struct Task {
  sg::Tensor amplitude = 0.1 + 4.9 * sg::rand({});
  sg::Tensor phase = std::numbers::pi * sg::rand({});

  Points draw(std::int64_t count) const {
    const sg::Tensor x = 10 * sg::rand({count, 1}) - 5;
    return {x, amplitude * sg::sin(x + phase)};
  }
};

sg::Tensor loss_on(const Model& model, const Points& points) {
  return sg::mse_loss(model(points.x), points.y);
}

/// The model after one step on this rank's own points, as a function of the model before it.
Model adapted(const Model& model, const Points& points) {
  sg::Parameters weights = model.parameters();
  const sg::Parameters slopes =
      sg::grad(loss_on(model, points), weights, {.create_graph = true, .reduce = false});
  for (auto& [name, weight] : weights) weight = weight - kInnerRate * slopes[name];
  return sg::with_parameters(model, weights);
}

}  // namespace

int main(int argc, char** argv) {
  std::int64_t steps = 2000;
  samples::Flags flags("Meta-learns to fit a sinusoid from ten points, with second-order MAML.");
  flags.integer("--steps", steps, "Outer steps");

  return samples::run_job(argc, argv, flags, [&](sg::World& world) {
    const Model model{sg::nn::Linear(1, 40), sg::relu, sg::nn::Linear(40, 40), sg::relu,
                      sg::nn::Linear(40, 1)};
    sg::shard(model.parameters(), world);
    sg::optim::Adam optimizer(model.parameters(), {.lr = 3e-3});

    for (std::int64_t step = 0; step < steps; ++step) {
      optimizer.zero_grad();
      // Ranks may have different numbers of tasks, and some none.
      for (std::int64_t i = world.rank(); i < kTasksPerStep; i += world.size()) {
        const Task task;
        const sg::Tensor loss = loss_on(adapted(model, task.draw(kShots)), task.draw(kShots));
        (loss * world.size() / kTasksPerStep).backward();
      }
      optimizer.step();
    }

    constexpr int tests = 500;
    sg::Tensor errors = sg::zeros(2);
    for (int i = 0; i < tests; ++i) {
      const Task task;
      const Points unseen = task.draw(100);
      const Model fitted = adapted(model, task.draw(kShots));
      errors.add_(sg::stack({loss_on(model, unseen), loss_on(fitted, unseen)}).detach() / tests);
    }
    errors = world.all_reduce(errors, sg::ReduceOp::Mean);
    samples::say(world, "squared error on new waves: {:.2f} before a step, {:.2f} after it",
                 errors[0].item<double>(), errors[1].item<double>());
    samples::say(world, "without a step, the least expected error is {:.1f}", kBestWithoutAdapting);
    if (!(errors[1].item<double>() < kBestWithoutAdapting / 2)) {
      throw std::runtime_error("a step does not yet halve that error; take more outer steps");
    }
  });
}
