#include "trainers/memory_plan.h"

#include <algorithm>

#include "job/progress.h"
#include "trainers/group_size.h"

namespace samples {

// The counts are of a token's numbers, and are fitted to measured peaks.
Activations block_activations(const sg::models::ModelConfig& config, double tokens, bool penalised,
                              const TrainingSettings& settings) {
  const auto size = static_cast<double>(sg::element_size(settings.parameter_dtype()));
  const auto width = static_cast<double>(config.hidden_size);
  // A gated MLP keeps three arrays of its inner width where a plain one keeps two.
  const bool gated = config.model_type != "gpt2" && !config.model_type.ends_with("bert") &&
                     config.model_type != "roberta";
  const auto inner = static_cast<double>(config.intermediate_size);
  const double hidden = (gated ? 1.5 : 1) * inner;
  // On the CPU the backward pass computes the last of those again.
  const bool remade = !settings.recompute && sg::default_device() == sg::Device::cpu();
  const double saved =
      (penalised ? 17 * width + 4 * hidden : 8 * width + 2 * hidden) - (remade ? inner : 0);
  // Attention's operands are float32 in any case, and so is the work of a single op.
  const double block = size * saved + (4 - size) * (penalised ? 5 : 3) * width;
  const double working = 4 * 2 * hidden;
  const auto layers = static_cast<double>(config.num_hidden_layers);
  if (!settings.recompute) return {tokens * layers * block, tokens * working};
  return {tokens * layers * size * (penalised ? 2 : 1) * width, tokens * (block + working)};
}

namespace {

constexpr double kMiB = 0x1p20;

/// A rank's bytes at its peak, and a checkpoint's.
struct Plan {
  double shards, gathered, gradients, activations, reused, program, checkpoint;

  double total() const { return shards + gathered + gradients + activations - reused + program; }
};

double bytes_of(const sg::Tensor& tensor) {
  return static_cast<double>(tensor.numel()) *
         static_cast<double>(sg::element_size(tensor.dtype()));
}

double bytes_of(const sg::Parameters& parameters) {
  double bytes = 0;
  for (const auto& [name, tensor] : parameters) bytes += bytes_of(tensor);
  return bytes;
}

Plan plan_of(const Task& task, const TrainingSettings& settings, const sg::World& world) {
  const sg::Parameters all = task.model.parameters();
  const sg::ShardOptions options =
      sg::resolve_shard_options(all, world, shard_options(task, settings, world));
  const auto count = static_cast<double>(task.trained.numel());
  const double size = bytes_of(task.trained) / count;
  const double frozen = bytes_of(all) - bytes_of(task.trained);
  // Gradients and AdamW's two moments are float32, and so is a narrower parameter's master copy.
  const double stored = count * (size + 8 + (size < 4 ? 4 : 0));
  const double gradient_shards = 4 * count / *options.group_size;
  const double shards = (stored + frozen) / *options.group_size + gradient_shards;

  auto largest = static_cast<double>(*options.unit_bytes);
  for (const auto& [name, tensor] : all) largest = std::max(largest, bytes_of(tensor));
  // A rank that holds whole tensors uses them in place.
  const double gathered =
      *options.group_size == 1
          ? 0
          : std::min(std::max(static_cast<double>(*options.gather_budget), largest), bytes_of(all));
  const double gradients = world.size() == 1 && settings.accum == 1
                               ? 0
                               : std::min(static_cast<double>(*options.gradient_budget), 4 * count);
  const double activations = task.activations.kept + task.activations.passing;
  // Gradients take the place of activations as a backward pass goes. Under a penalty the forward
  // graph stays until every layer has had a gradient, and with checkpoints little else is kept.
  // A later micro-batch finds the shards of the gradients there already.
  const double all_gradients = (settings.accum == 1 ? gradient_shards : 0) + gradients;
  const double late = settings.grad_penalty == 0 ? all_gradients - 4 / size * largest
                      : settings.recompute       ? 0
                                                 : all_gradients / 3;
  const double reused = std::clamp(late, 0.0, task.activations.kept);
  return {shards, gathered, gradients, activations, reused, peak_rss_mib() * kMiB, stored};
}

}  // namespace

void print_memory_plan(const Task& task, const TrainingSettings& settings, const sg::World& world) {
  const Plan plan = plan_of(task, settings, world);
  const auto line = [&](const char* what, double bytes) {
    say(world, "  {:<44}{:>9.0f} MiB", what, bytes / kMiB);
  };
  say(world, "each of {} rank{} will need about:", world.size(), world.size() == 1 ? "" : "s");
  line("its shard of parameters, gradients and AdamW", plan.shards);
  line("gathered parameters", plan.gathered);
  line("full-size gradients", plan.gradients);
  line("activations, which --accum divides", plan.activations);
  if (plan.reused > 0) line("less what gradients reuse of them", -plan.reused);
  line("the program and its data", plan.program);
  line("in all", plan.total());
  say(world, "a checkpoint takes {:.0f} MiB of disk, and twice that while the next is saved",
      plan.checkpoint / kMiB);
}

void require_memory(const Task& task, const TrainingSettings& settings, sg::World& world) {
  const double weights = bytes_of(task.model.parameters());
  // The estimate may be a tenth too high.
  require_memory(
      settings.steps == 0 ? weights / group_size_for(settings.group_size, world)
                          : 0.9 * plan_of(task, settings, world).total(),
      "--dry-run shows what for; raise --accum, add --recompute, or shrink the model or the batch",
      world);
}

}  // namespace samples
