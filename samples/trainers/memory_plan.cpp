#include "trainers/memory_plan.h"

#include <algorithm>
#include <filesystem>
#include <numeric>

#include "job/progress.h"
#include "job/refuse.h"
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
  // Ranks that share a key head may each hold its keys and values for the whole sequence.
  const double sharers =
      static_cast<double>(settings.context_ranks) /
      static_cast<double>(std::gcd(settings.context_ranks, config.num_key_value_heads));
  const double others =
      2 * (sharers - 1) * static_cast<double>(config.num_key_value_heads * config.head_dim);
  const double saved = (penalised ? 2 : 1) * others +
                       (penalised ? 17 * width + 4 * hidden : 8 * width + 2 * hidden) -
                       (remade ? inner : 0);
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
  /// Where the shards are, if not on the device.
  std::optional<sg::Offload> offload;
  double shards, gathered, gradients, activations, reused, checkpoint;
  /// In the host's memory.
  double program;

  double on_device(const sg::World& world) const {
    return (offload ? 0 : shards) + gathered + gradients + activations - reused +
           (world.device() == sg::Device::cpu() ? program : 0);
  }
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
  std::optional<sg::Offload> offload = options.offload;
  if (offload && !offload->folder && world.device() == sg::Device::cpu()) offload.reset();
  // A pretrained model's own file serves in place of the folder.
  const double frozen = offload && offload->folder ? 0 : bytes_of(all) - bytes_of(task.trained);
  // Gradients and AdamW's two moments are float32, and so is a narrower parameter's master copy.
  const double stored = count * (size + 8 + (size < 4 ? 4 : 0));
  const double gradient_shards = 4 * count / *options.group_size;
  const double shards = (stored + frozen) / *options.group_size + gradient_shards;

  auto largest = static_cast<double>(*options.unit_bytes);
  for (const auto& [name, tensor] : all) largest = std::max(largest, bytes_of(tensor));
  // A rank that holds whole tensors uses them in place.
  const double gathered =
      *options.group_size == 1 && !offload
          ? 0
          : std::min(std::max(static_cast<double>(*options.gather_budget), largest), bytes_of(all));
  const double gradients = world.size() == 1 && settings.accum == 1 && !offload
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
  // Offloaded gradients fill their budget while most activations are still there.
  const double reused = offload ? 0 : std::clamp(late, 0.0, task.activations.kept);
  return {offload, shards, gathered, gradients, activations, reused, stored, peak_rss_mib() * kMiB};
}

/// The flags that would spare the device's memory, the best first.
std::string advice_for(const Plan& plan, const TrainingSettings& settings, const sg::World& world) {
  std::vector<std::string> for_activations, advice;
  if (!settings.recompute) for_activations.emplace_back("add --recompute");
  if (settings.micro_batch(world) > 1) for_activations.emplace_back("raise --accum");
  if (settings.shares_sequences && settings.teams(world) > 1) {
    for_activations.emplace_back("raise --context-ranks");
  }
  if (!plan.offload) {
    advice.emplace_back(world.device() == sg::Device::cpu() ? "add --offload FOLDER"
                                                            : "add --offload host");
  }
  if (!plan.offload && group_size_for(settings.group_size, world) < world.size()) {
    advice.emplace_back("raise --group-size");
  }
  advice.insert(plan.activations > plan.shards ? advice.begin() : advice.end(),
                for_activations.begin(), for_activations.end());
  std::string text;
  for (const std::string& one : advice) text += one + ", ";
  return text + (text.empty() ? "" : "or ") + "shrink the model, the batch or --seq-len";
}

/// What the first kind of memory that is too small lacks, or nothing. Every rank must call this.
std::string shortage_of(const Plan& plan, const TrainingSettings& settings, sg::World& world) {
  // The estimate may be a tenth too high.
  constexpr double kAtLeast = 0.9;
  std::string lack = shortage(
      device_need(kAtLeast * plan.on_device(world), advice_for(plan, settings, world), world));
  const int ranks = ranks_on_host(world);
  if (!lack.empty() || !plan.offload) return lack;
  if (const std::optional<std::string>& folder = plan.offload->folder) {
    const auto room = static_cast<double>(std::filesystem::space(*folder).available);
    return shortage({plan.shards, ranks, room, "disk", fmt::format("the folder '{}'", *folder),
                     "give --offload another, or make room"});
  }
  const auto room = static_cast<double>(sg::memory_capacity(sg::Device::cpu()));
  return shortage(
      {plan.shards + plan.program, ranks, room, "memory", "the host", "give --offload a folder"});
}

}  // namespace

void print_memory_plan(const Task& task, const TrainingSettings& settings, sg::World& world) {
  const Plan plan = plan_of(task, settings, world);
  const bool on_cpu = world.device() == sg::Device::cpu();
  const auto line = [&](const char* what, double bytes) {
    say(world, "  {:<44}{:>9.0f} MiB", what, bytes / kMiB);
  };
  const auto shards = [&] { line("its shard of parameters, gradients and AdamW", plan.shards); };
  const auto program = [&] { line("the program and its data", plan.program); };
  say(world, "each of {} rank{} will need about{}:", world.size(), world.size() == 1 ? "" : "s",
      on_cpu ? "" : ", on its GPU");
  if (!plan.offload) shards();
  line("gathered parameters", plan.gathered);
  line("full-size gradients", plan.gradients);
  line("activations, which --accum divides", plan.activations);
  if (plan.reused >= kMiB) line("less what gradients reuse of them", -plan.reused);
  if (on_cpu) program();
  line("in all", plan.on_device(world));
  if (!on_cpu) {
    say(world, "and in the host's memory:");
    program();
  }
  if (plan.offload && plan.offload->folder) {
    say(world, "and on disk, in {}:", *plan.offload->folder);
  }
  if (plan.offload) shards();
  say(world, "a checkpoint takes {:.0f} MiB of disk, and twice that while the next is saved",
      plan.checkpoint / kMiB);
  if (const std::string lack = shortage_of(plan, settings, world); !lack.empty()) {
    say(world, "it does not fit: {}", lack);
  }
}

void require_memory(const Task& task, const TrainingSettings& settings, sg::World& world) {
  Plan plan = plan_of(task, settings, world);
  if (settings.steps == 0) {
    plan.shards = std::min(plan.shards, bytes_of(task.model.parameters()) /
                                            group_size_for(settings.group_size, world));
    plan.gathered = plan.gradients = plan.activations = plan.reused = 0;
  }
  const std::string lack = shortage_of(plan, settings, world);
  if (!lack.empty()) refuse("{}; --dry-run shows what it is for", lack);
}

}  // namespace samples
