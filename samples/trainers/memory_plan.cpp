#include "trainers/memory_plan.h"

#include <algorithm>

#include "job/progress.h"

namespace samples {

void print_memory_plan(const Task& task, const TrainingSettings& settings, const sg::World& world) {
  constexpr double kMiB = 0x1p20;
  const auto count = static_cast<double>(task.parameters.numel());
  const auto size = static_cast<double>(sg::element_size(settings.parameter_dtype()));
  // Gradients and AdamW's two moments are float32, and so is a narrower parameter's master copy.
  const double stored = count * (size + 8 + (size < 4 ? 4 : 0));
  const double shards = (stored + 4 * count) / world.size();

  // The default budgets are the three largest units gathered, and two gradients, or 32 MiB each.
  const auto block = static_cast<double>(task.block_bytes);
  double largest = block;
  for (const auto& [name, tensor] : task.parameters) {
    largest = std::max(largest, size * static_cast<double>(tensor.numel()));
  }
  const double budget = settings.gather_budget ? static_cast<double>(*settings.gather_budget)
                                               : std::max(largest + 2 * block, 32 * kMiB);
  const double gathered = std::min(std::max(budget, largest), size * count);
  const double gradients = std::min(std::max(4 / size * (largest + block), 32 * kMiB), 4 * count);
  const double activations =
      task.activation_bytes * static_cast<double>(settings.micro_batch(world));
  const double program = peak_rss_mib() * kMiB;

  const auto line = [&](const char* what, double bytes) {
    say(world, "  {:<44}{:>9.0f} MiB", what, bytes / kMiB);
  };
  say(world, "each of {} rank{} will need about:", world.size(), world.size() == 1 ? "" : "s");
  line("its shard of parameters, gradients and AdamW", shards);
  line("gathered parameters", gathered);
  line("full-size gradients", gradients);
  line("activations, which --accum divides", activations);
  line("the program and its data", program);
  line("in all", shards + gathered + gradients + activations + program);
  say(world, "a checkpoint takes {:.0f} MiB of disk, and twice that while the next is saved",
      stored / kMiB);
}

}  // namespace samples
