// Trains a chain of equal layers, and prints one JSON line on its time and its traffic.

#include <algorithm>
#include <chrono>
#include <fstream>

#include "job/job.h"
#include "job/progress.h"
#include "trainers/group_size.h"

namespace samples {
namespace {

constexpr std::int64_t kWarmUpSteps = 2;
constexpr std::int64_t kLayers = 16;
constexpr std::int64_t kWidth = 512;
constexpr std::size_t kLayerBytes = kWidth * kWidth * sizeof(float);

struct Settings {
  std::int64_t steps = 5, rows = 8, accum = 1, group_size = 0;
};

/// What has passed the link of scripts/dev/two-hosts in both directions, or 0 without one.
double bytes_on_link() {
  double total = 0;
  for (const std::string way : {"rx", "tx"}) {
    double bytes = 0;
    std::ifstream("/sys/class/net/wire/statistics/" + way + "_bytes") >> bytes;
    total += bytes;
  }
  return total;
}

void measure(const Settings& s, sg::World& world) {
  using Clock = std::chrono::steady_clock;
  sg::Parameters weights;
  for (int i = 0; i < kLayers; ++i) {
    weights.add(std::to_string(i), sg::nn::Linear(kWidth, kWidth, {.bias = false}).weight);
  }
  sg::shard(weights, world,
            {.unit_bytes = kLayerBytes,
             .gather_budget = 3 * kLayerBytes,
             .gradient_budget = 2 * kLayerBytes,
             .group_size = group_size_for(s.group_size, world)});
  sg::optim::SGD optimizer(weights, {.lr = 1e-3});
  const sg::Tensor batch = sg::randn({s.rows, kWidth});

  std::vector<double> milliseconds;
  double bytes_before = 0;
  for (std::int64_t step = -kWarmUpSteps; step < s.steps; ++step) {
    if (step == 0) {
      world.reset_stats();
      bytes_before = bytes_on_link();
    }
    const Clock::time_point start = Clock::now();
    for (std::int64_t part = 0; part < s.accum; ++part) {
      sg::Tensor x = batch;
      for (const auto& [name, weight] : weights) x = sg::linear(x, weight).relu();
      x.square().mean().backward();
    }
    optimizer.step();
    optimizer.zero_grad();
    if (step < 0) continue;
    milliseconds.push_back(std::chrono::duration<double, std::milli>(Clock::now() - start).count());
  }

  const auto steps = static_cast<double>(s.steps);
  const double models = (bytes_on_link() - bytes_before) / steps / (kLayers * kLayerBytes);
  const sg::WorldStats stats = world.stats();
  std::sort(milliseconds.begin(), milliseconds.end());
  say(world,
      R"({{"step_ms": {:.1f}, "models_on_link": {:.3f}, "rounds": {}, "background_rounds": {}, )"
      R"("round_wait_ms": {:.1f}, "transfer_wait_ms": {:.1f}}})",
      milliseconds[milliseconds.size() / 2], models, stats.rounds / s.steps,
      stats.background_rounds / s.steps, 1000 * stats.round_wait_seconds / steps,
      1000 * stats.transfer_wait_seconds / steps);
}

}  // namespace
}  // namespace samples

int main(int argc, char** argv) {
  samples::Settings s;
  samples::Flags flags("Trains 16 layers of 512 x 512, with budgets of three layers and of two.");
  flags.integer("--steps", s.steps, "Timed steps");
  flags.integer("--rows", s.rows, "A rank's micro-batch");
  flags.integer("--accum", s.accum, "Micro-batches in a step");
  flags.integer("--group-size", s.group_size, samples::kGroupSizeHelp, 0);
  return samples::run_job(argc, argv, flags, [&](auto& world) { samples::measure(s, world); });
}
