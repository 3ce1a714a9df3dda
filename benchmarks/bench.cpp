// Times training steps of one workload, and prints one JSON line.

#include <algorithm>
#include <chrono>

#include "job/job.h"
#include "job/progress.h"
#include "job/refuse.h"
#include "trainers/classifier_loss.h"
#include "trainers/gpt2_shape.h"

namespace samples {
namespace {

constexpr std::int64_t kWarmUpSteps = 2;

struct Settings {
  std::string workload, dtype = "float32";
  std::int64_t steps = 10, layers = 0;
  std::optional<std::size_t> unit_bytes, gather_budget;
};

struct Workload {
  sg::Parameters parameters;
  std::function<sg::Tensor()> draw_batch;
  std::function<sg::Tensor(const sg::Tensor&)> loss;
};

Workload penalised_mlp() {
  const sg::nn::Linear first(10, 100), second(100, 100), third(100, 1);
  sg::Parameters parameters;
  parameters.add("0", first.parameters());
  parameters.add("1", second.parameters());
  parameters.add("2", third.parameters());
  return {parameters,
          [] {
            return sg::randn({32, 10}).requires_grad_();
          },
          [=](const sg::Tensor& x) {
            const sg::Tensor y = third(second(first(x).relu()).relu());
            const sg::Tensor dx = sg::grad(y.sum(), {x}, {.create_graph = true})[0];
            return y.square().mean() + dx.norm(2, -1).mean();
          }};
}

Workload gpt(Gpt2Shape shape, std::int64_t batch, std::int64_t length, const Settings& s) {
  if (s.layers > 0) shape.layers = s.layers;
  const sg::DType dtype = s.dtype == "bf16" ? sg::DType::BFloat16 : sg::DType::Float32;
  const auto model =
      sg::models::CausalLM::from_config(shape.json(), {.dtype = dtype, .dropout = 0});
  return {model.parameters(),
          [=] {
            return sg::randint(0, shape.vocabulary, {batch, length + 1});
          },
          [=](const sg::Tensor& ids) { return model.loss(ids, ids); }};
}

Workload penalised_bert() {
  const auto model = sg::models::SequenceClassifier::from_config(R"({"model_type": "distilbert"})",
                                                                 {.dropout = 0});
  return {model.parameters(),
          [=] {
            return sg::randint(0, model.config().vocab_size, {4, 64});
          },
          [=](const sg::Tensor& ids) {
            const sg::Tensor labels = sg::ones(4, {.dtype = sg::DType::Int64});
            return classifier_loss(model, {ids, {}, labels, sg::rand(4)}, {.penalty = 0.1});
          }};
}

Workload make_workload(const Settings& s) {
  if (s.workload == "gpt-small") {
    return gpt({.vocabulary = 256, .context = 256, .layers = 6, .width = 384, .heads = 6}, 4, 256,
               s);
  }
  if (s.workload == "gpt2") return gpt({}, 2, 128, s);
  if (s.layers > 0 || s.dtype != "float32") refuse("--layers and --dtype are for the GPTs");
  return s.workload == "mlp-penalty" ? penalised_mlp() : penalised_bert();
}

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

void measure(const Settings& s, sg::World& world) {
  using Clock = std::chrono::steady_clock;
  const Workload workload = make_workload(s);
  sg::shard(workload.parameters, world,
            {.unit_bytes = s.unit_bytes, .gather_budget = s.gather_budget});
  sg::optim::AdamW optimizer(workload.parameters, {.lr = 1e-4});

  std::vector<double> milliseconds;
  std::uint64_t allocations = 0;
  for (std::int64_t step = -kWarmUpSteps; step < s.steps; ++step) {
    if (step == 0) {
      world.reset_stats();
      allocations = sg::memory_stats().system_allocations;
    }
    const sg::Tensor batch = workload.draw_batch();
    const Clock::time_point start = Clock::now();
    optimizer.zero_grad();
    workload.loss(batch).backward();
    optimizer.step();
    sg::synchronize();
    if (step >= 0) {
      milliseconds.push_back(
          std::chrono::duration<double, std::milli>(Clock::now() - start).count());
    }
  }

  const sg::WorldStats stats = world.stats();
  const sg::MemoryStats memory = sg::memory_stats();
  const sg::Tensor peak = world.all_reduce(sg::full({}, peak_rss_mib()), sg::ReduceOp::Max);
  const auto per_step = [&](std::uint64_t count) {
    return static_cast<double>(count) / static_cast<double>(s.steps);
  };
  say(world,
      R"({{"workload": "{}", "ranks": {}, "steps": {}, "parameters": {}, "step_ms": {:.4f}, )"
      R"("peak_rss_mib": {:.0f}, "peak_allocated_mib": {}, "reserved_mib": {}, )"
      R"("gathers": {}, "reductions": {}, "system_allocations": {}}})",
      s.workload, world.size(), s.steps, workload.parameters.numel(), median(milliseconds),
      peak.item<double>(), memory.peak_allocated_bytes >> 20, memory.reserved_bytes >> 20,
      per_step(stats.gathers), per_step(stats.reductions),
      per_step(memory.system_allocations - allocations));
}

}  // namespace
}  // namespace samples

int main(int argc, char** argv) {
  samples::Settings s;
  samples::Flags flags(
      "Times training steps: the median after two warm-up steps, and peak memory.");
  flags.choice("workload", s.workload, "What to train",
               {"mlp-penalty", "gpt-small", "gpt2", "bert-penalty"}, true);
  flags.integer("--steps", s.steps, "Timed steps");
  flags.integer("--layers", s.layers, "Another depth for a GPT", 0);
  flags.choice("--dtype", s.dtype, "The type of a GPT's parameters", {"float32", "bf16"});
  flags.bytes("--unit-bytes", s.unit_bytes, "The size of a unit");
  flags.bytes("--gather-budget", s.gather_budget, "Gathered parameters to keep");
  return samples::run_job(argc, argv, flags, [&](auto& world) { samples::measure(s, world); });
}
