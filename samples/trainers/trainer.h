#pragma once

#include <shardgrad/models.h>

#include <functional>
#include <optional>
#include <string>

#include "job/job.h"
#include "job/loss.h"
#include "trainers/dealing.h"
#include "trainers/evaluation.h"
#include "trainers/run_folder.h"

// The training loop of train_gpt and train_classifier. A step's batch, dropout and learning rate
// follow from the settings and the step's number, so a checkpoint needs to hold only that number.

namespace samples {

/// The flags that both trainers have.
struct TrainingSettings {
  // Each trainer declares these six, in its own words.
  std::string data, eval_data, model;
  std::int64_t seq_len = 64;
  double dropout = 0, grad_penalty = 0;
  /// Whether the trainer declares the next.
  bool shares_sequences = false;
  std::int64_t context_ranks = 1;

  std::string out, metrics, offload, dtype = "float32";
  std::int64_t global_batch = 12, steps = 2000, warm_up = 100, accum = 1, seed = 0;
  std::int64_t save_every = 0, stop_after = 0, eval_every = 0, eval_limit = 0, group_size = 0;
  double lr = 1e-3, clip = 1, save_minutes = 5;
  std::optional<std::size_t> gather_budget;
  bool recompute = false, resume = false, overwrite = false, dry_run = false;

  /// Declares the rest.
  void declare(Flags& flags);
  /// Refuses flags that do not go together.
  void check(const Flags& flags) const;
  /// What --dtype names.
  sg::DType parameter_dtype() const {
    return dtype == "bf16" ? sg::DType::BFloat16 : sg::DType::Float32;
  }
  /// How many teams take rows of their own. Each rank is one, unless they share sequences.
  std::int64_t teams(const sg::World& world) const { return world.size() / context_ranks; }

  /// The most rows that a team works on at once.
  std::int64_t micro_batch(const sg::World& world) const {
    return (global_batch - 1) / teams(world) / accum + 1;
  }
};

/// About how many bytes a rank's micro-batch takes.
struct Activations {
  double kept = 0;     ///< By the graph, until the backward pass.
  double passing = 0;  ///< Beside that, by whichever op or checkpoint is running.
};

/// A step's rows.
struct StepBatch {
  /// The work for each, in any unit.
  std::vector<std::int64_t> costs;
  /// How many tokens they have, without padding.
  std::int64_t tokens = 0;
  /// The sum of the losses of some. A team that shares sequences may ask for that of none.
  std::function<Loss(const RowNumbers&)> loss{};
};

/// A model and its data.
struct Task {
  sg::models::Model& model;  ///< Not sharded yet.
  sg::Parameters trained;    ///< What the optimizer changes and a checkpoint holds.
  Files files;               ///< What an exported folder has beside the weights.
  RunIdentity identity;      ///< What decides the result, beside the settings and the files.
  double items;              ///< How many `unit`s a step works through.
  std::string unit;
  Activations activations;

  /// Draws a step's whole batch, so that it does not depend on how many ranks there are.
  std::function<StepBatch(std::int64_t step)> batch;
  HeldOut held_out;

  /// If set, every rank calls it once the run has taken --out, before its first step.
  std::function<void(bool resumed)> begin{};
  /// If set, every rank calls it after the last save of a run that stops before its end.
  std::function<void()> stopped{};
  /// If set, every rank calls it after the last step and its evaluation.
  std::function<void()> finish{};
};

/// How a task's model is sharded.
sg::ShardOptions shard_options(const Task& task, const TrainingSettings& settings,
                               const sg::World& world);

/// Shards the task's model and trains it with AdamW, saving and resuming as the settings say.
void train(const Task& task, const TrainingSettings& settings, sg::World& world);

/// A trainer's `main`. `declare` adds its flags, and `run` gets the settings once they are checked.
template <class Settings>
int run_trainer(int argc, char** argv, const std::string& description,
                void (*declare)(Flags&, Settings&),
                void (*run)(const Flags&, Settings, sg::World&)) {
  Settings settings;
  Flags flags(description);
  declare(flags, settings);
  return run_job(argc, argv, flags, [&](sg::World& world) {
    settings.check(flags);
    run(flags, settings, world);
  });
}

}  // namespace samples
