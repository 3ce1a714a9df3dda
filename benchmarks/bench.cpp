// Times training steps of one workload, and prints one JSON line.

#include <chrono>

#include "job/job.h"
#include "job/progress.h"
#include "median.h"
#include "workloads.h"

namespace samples {
namespace {

constexpr std::int64_t kWarmUpSteps = 2;

struct Settings {
  std::string workload, check, dtype = "float32";
  std::int64_t steps = 10, layers = 0;
  std::optional<std::size_t> unit_bytes, gather_budget;
};

/// Stores weights, a batch and their gradients for pytorch_check.py, and prints the loss.
void check(const Workload& workload, const std::string& file, sg::World& world) {
  // Zeros, as in a new adapter, would hide the gradients of their factors.
  for (const auto& [name, tensor] : workload.parameters) {
    const sg::NoGrad unrecorded;
    tensor.add_(sg::randn_like(tensor), 0.002);
  }
  sg::shard(workload.parameters, world);
  sg::Parameters stored = workload.parameters;
  Workload::Batch batch = workload.draw_batch();
  for (std::size_t i = 0; i < batch.size(); ++i) {
    batch[i] = world.broadcast(batch[i].detach()).requires_grad_(batch[i].requires_grad());
    stored.add(fmt::format("batch.{}", i), batch[i]);
  }
  const sg::Tensor loss = workload.loss(batch);
  loss.backward();
  world.barrier();
  for (const auto& [name, tensor] : workload.parameters) {
    if (tensor.requires_grad()) stored.add("gradient." + name, tensor.grad());
  }
  sg::save(stored, file);
  say(world, R"({{"parameters": {}, "loss": {}}})", workload.parameters.numel(),
      loss.item<double>());
}

void measure(const Workload& workload, const Settings& s, sg::World& world) {
  using Clock = std::chrono::steady_clock;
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
    const Workload::Batch batch = workload.draw_batch();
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

void run(const Settings& s, sg::World& world) {
  const sg::DType dtype = s.dtype == "bf16" ? sg::DType::BFloat16 : sg::DType::Float32;
  const Workload workload = Workload::named(s.workload, {s.layers, dtype});
  s.check.empty() ? measure(workload, s, world) : check(workload, s.check, world);
}

}  // namespace
}  // namespace samples

int main(int argc, char** argv) {
  samples::Settings s;
  samples::Flags flags(
      "Times training steps: the median after two warm-up steps, and peak memory.");
  flags.choice("workload", s.workload, "What to train", samples::Workload::names(), true);
  flags.integer("--steps", s.steps, "Timed steps");
  flags.integer("--layers", s.layers, "Another depth for a GPT or a Llama", 0);
  flags.choice("--dtype", s.dtype, "The type of a GPT's or a Llama's parameters",
               {"float32", "bf16"});
  flags.bytes("--unit-bytes", s.unit_bytes, "The size of a unit");
  flags.bytes("--gather-budget", s.gather_budget, "Gathered parameters to keep");
  flags.text("--check", s.check,
             "Times nothing, and writes weights, a batch and their gradients to this file");
  return samples::run_job(argc, argv, flags, [&](auto& world) { samples::run(s, world); });
}
