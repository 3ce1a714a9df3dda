#include "trainers/trainer.h"

#include <algorithm>
#include <chrono>
#include <numeric>

#include "corpus/language_model.h"
#include "job/late_reader.h"
#include "job/limits.h"
#include "job/progress.h"
#include "job/refuse.h"
#include "trainers/group_size.h"
#include "trainers/memory_plan.h"
#include "trainers/schedule.h"
#include "trainers/stop_signals.h"

namespace samples {
namespace {

namespace fs = std::filesystem;

constexpr const char* kOffloadToHost = "host";

RunIdentity identity_of(const Task& task, const TrainingSettings& s) {
  RunIdentity identity = task.identity;
  identity.insert({{"--global-batch", std::to_string(s.global_batch)},
                   {"--seq-len", std::to_string(s.seq_len)},
                   {"--warm-up", std::to_string(s.warm_up)},
                   {"--seed", std::to_string(s.seed)},
                   {"--dtype", s.dtype},
                   {"--eval-data", s.eval_data.empty() ? "" : "given"},
                   {"--lr", fmt::format("{}", s.lr)},
                   {"--clip", fmt::format("{}", s.clip)},
                   {"--grad-penalty", fmt::format("{}", s.grad_penalty)}});
  if (task.files.contains(kConfigFile)) identity[kConfigKey] = task.files.at(kConfigFile);
  return identity;
}

sg::optim::AdamW make_optimizer(const sg::Parameters& parameters, double lr) {
  sg::Parameters matrices, others;
  for (const auto& [name, tensor] : parameters) {
    (tensor.dim() > 1 ? matrices : others).add(name, tensor);
  }
  sg::optim::AdamW optimizer(matrices, {.lr = lr, .betas = {0.9, 0.99}, .weight_decay = 0.1});
  optimizer.add_param_group(others, {.weight_decay = 0});
  return optimizer;
}

/// Backpropagates this rank's share of a step's batch. Returns the whole batch's loss and penalty.
sg::Tensor accumulate(const StepBatch& batch, const TrainingSettings& s, sg::World& world) {
  RowNumbers all(s.global_batch);
  std::iota(all.begin(), all.end(), 0);
  const std::int64_t teams = s.teams(world);
  std::vector<RowNumbers> by_team = deal(all, batch.costs, teams);
  by_team.resize(teams);
  std::vector<RowNumbers> parts =
      deal(by_team[world.rank() / s.context_ranks], batch.costs, s.accum);
  // Teams that share sequences must all make the same calls.
  for (const RowNumbers& rows : by_team) {
    const auto count = static_cast<std::size_t>(std::min(s.accum, std::ssize(rows)));
    if (s.context_ranks > 1) parts.resize(std::max(parts.size(), count));
  }
  sg::Tensor sums = sg::zeros(2, {.dtype = sg::DType::Float64});
  for (const RowNumbers& rows : parts) {
    const Loss loss = batch.loss(rows);
    // Gradients are averaged over the teams, whose shares may differ in size.
    (loss.total * teams / s.global_batch).backward();
    sums = sums + loss.figures();
  }
  return world.all_reduce(sums) / (s.global_batch * s.context_ranks);
}

/// Takes the step after `done`. Its figures are reported once they have been read.
void take_step(const Task& task, const TrainingSettings& s, std::int64_t done,
               sg::optim::AdamW& optimizer, LateReader& reader,
               const std::function<void(Metrics::Step)>& report, sg::World& world) {
  sg::RngState generators = sg::get_rng_state();
  generators.rank_draws = static_cast<std::uint64_t>(done) << 32;
  sg::set_rng_state(generators);
  const StepBatch batch = task.batch(done);
  const sg::Tensor sums = accumulate(batch, s, world);
  const sg::Tensor norm =
      s.clip > 0 ? sg::nn::clip_grad_norm_(task.trained, s.clip) : task.trained.grads().norm();
  const double factor = schedule(done, s.steps, s.warm_up);
  optimizer.set_lr_factor(factor);
  optimizer.step();
  optimizer.zero_grad();
  reader.read(
      {sums[0], sums[1], norm},
      [report, lr = s.lr * factor, tokens = static_cast<double>(batch.tokens)](const auto& read) {
        report({read[0], read[1], lr, read[2], 0, tokens});
      });
}

/// Runs the steps after `done` until the last, or until it is told to stop. Returns how many are
/// done.
std::int64_t run_steps(const Task& task, const TrainingSettings& s, std::int64_t done,
                       sg::optim::AdamW& optimizer, RunFolder* folder, Metrics& metrics,
                       sg::World& world) {
  const std::int64_t last = s.stop_after > done ? std::min(s.stop_after, s.steps) : s.steps;
  std::optional<StopSignals> signals;
  if (folder != nullptr) signals.emplace();
  Progress progress(world, done, s.steps, task.items, task.unit);
  LateReader losses, requests;
  bool stopping = false;
  bool due = false;
  auto last_save = std::chrono::steady_clock::now();
  while (done < last && !stopping) {
    const auto report = [&, step = done + 1](Metrics::Step figures) {
      require_finite(figures.loss, step);
      figures.milliseconds = progress.step(step, figures.loss);
      metrics.write_step(step, figures);
    };
    take_step(task, s, done++, optimizer, losses, report, world);
    if (s.eval_every > 0 && done % s.eval_every == 0 && done < s.steps) {
      losses.catch_up();
      progress.end_line();
      task.model.eval();
      evaluate(task.held_out, {s.eval_limit, s.micro_batch(world), s.context_ranks, done, false},
               metrics, world);
      task.model.train();
      progress.restart_step();
    }
    if (folder == nullptr) continue;
    // A signal may have reached only some ranks, and counts 1. Rank 0's clock counts a half.
    const std::chrono::duration<double, std::ratio<60>> unsaved =
        std::chrono::steady_clock::now() - last_save;
    const bool overdue =
        world.rank() == 0 && s.save_minutes > 0 && unsaved.count() >= s.save_minutes;
    if (overdue) last_save = std::chrono::steady_clock::now();

    const double own = StopSignals::requested() ? 1 : overdue ? 0.5 : 0;
    requests.read({world.all_reduce(sg::full({}, own))}, [&](const auto& total) {
      stopping = stopping || total[0] >= 1;
      due = due || total[0] > 0;
    });
    if (std::exchange(due, false) || (s.save_every > 0 && done % s.save_every == 0)) {
      losses.catch_up();
      folder->save(done, task.trained, optimizer);
      last_save = std::chrono::steady_clock::now();
      progress.restart_step();
    }
  }
  losses.catch_up();
  requests.catch_up();
  if (folder != nullptr && folder->saved_step() != done) {
    folder->save(done, task.trained, optimizer);
  }
  if (done < s.steps && task.stopped) world.together(task.stopped);
  if (stopping) {
    refuse("stopped by a signal, with step {} saved in {}; --resume goes on", done, s.out);
  }
  return done;
}

}  // namespace

void TrainingSettings::declare(Flags& flags) {
  flags.integer("--global-batch", global_batch, "Sequences in a step, over all ranks", 1,
                kMostSize);
  flags.integer("--steps", steps, "Optimizer steps", 0);
  flags.number("--lr", lr,
               "The peak learning rate; by default 5e-05 with --model, and 0.0002 for an adapter");
  flags.integer("--warm-up", warm_up, "Steps in which the learning rate rises to its peak", 0);
  flags.integer("--accum", accum, "Micro-batches that a rank splits its share into");
  flags.toggle("--recompute", recompute, "Compute each block's activations again, to save memory");
  flags.number("--clip", clip, "The largest gradient norm; 0 does not clip");
  flags.bytes("--gather-budget", gather_budget, "Gathered parameters to keep, such as 64MiB");
  flags.integer("--group-size", group_size, kGroupSizeHelp, 0);
  flags.text("--offload", offload,
             "Where the shards lie, to spare the device's memory: host, or a folder");
  flags.choice("--dtype", dtype, "The type of the parameters", {"float32", "bf16"});
  flags.integer("--seed", seed, "Decides the initial weights, the batches and dropout", 0);
  flags.integer("--eval-every", eval_every,
                "Steps between evaluations; 0 evaluates only at the end", 0);
  flags.integer("--eval-limit", eval_limit, "The most held-out sequences to evaluate; 0 for all",
                0);
  flags.text("--metrics", metrics, "A file for a JSON line each step");
  flags.text("--out", out, "A folder for the checkpoint, which transformers or PEFT can load");
  flags.integer("--save-every", save_every, "Also save after every so many steps", 0);
  flags.number("--save-minutes", save_minutes,
               "Minutes of training between saves; 0 for no such saves");
  flags.integer("--stop-after", stop_after, "Save and stop after this step of the schedule", 0);
  flags.toggle("--resume", resume, "Go on from the checkpoint in --out, if there is one");
  flags.toggle("--overwrite", overwrite, "Replace a model that is in --out");
  flags.toggle("--dry-run", dry_run, "Print the memory that a rank will need, and stop");
}

void TrainingSettings::check(const Flags& flags) const {
  for (const auto& [flag, folder] : {std::pair("--model", model), std::pair("--out", out)}) {
    if (flags.given(flag) && folder.empty()) refuse("{} is empty; give a folder", flag);
  }
  if (std::error_code absent;
      flags.given("--offload") && offload != kOffloadToHost && !fs::is_directory(offload, absent)) {
    refuse("--offload takes host or a folder, and there is no folder '{}'", offload);
  }
  if (resume && overwrite) refuse("give --resume or --overwrite, not both");
  if (out.empty() && (resume || overwrite || save_every > 0 || stop_after > 0)) {
    refuse("--resume, --overwrite, --save-every and --stop-after need a folder: add --out");
  }
  if (std::error_code absent; !resume && fs::equivalent(out, model, absent)) {
    refuse("--out is the folder of --model, whose weights would be lost; choose another");
  }
  if (flags.given("--eval-data") && eval_data.empty()) refuse("--eval-data is empty; give a file");
  for (const auto& [flag, file] :
       {std::pair("--data", data), std::pair("--eval-data", eval_data)}) {
    if (std::error_code absent; fs::equivalent(metrics, file, absent)) {
      refuse("--metrics is the file of {}, which would be lost; choose another", flag);
    }
  }
}

sg::ShardOptions shard_options(const Task& task, const TrainingSettings& settings,
                               const sg::World& world) {
  std::optional<sg::Offload> offload;
  if (!settings.offload.empty()) {
    offload = settings.offload == kOffloadToHost ? sg::Offload::to_host()
                                                 : sg::Offload::to_folder(settings.offload);
  }
  return {.unit_bytes = block_bytes(task.model),
          .gather_budget = settings.gather_budget,
          .group_size = group_size_for(settings.group_size, world),
          .offload = offload};
}

void train(const Task& task, const TrainingSettings& s, sg::World& world) {
  if (s.dry_run) return print_memory_plan(task, s, world);
  require_memory(task, s, world);
  std::optional<RunFolder> folder;
  if (!s.out.empty()) {
    const IfTaken if_taken = s.resume      ? IfTaken::Resume
                             : s.overwrite ? IfTaken::Overwrite
                                           : IfTaken::Refuse;
    folder.emplace(s.out, if_taken, task.files, identity_of(task, s), world);
  }
  const std::optional<std::int64_t> saved = folder ? folder->saved_step() : std::nullopt;
  if (saved > s.steps) refuse("{} is at step {}, past --steps {}", s.out, *saved, s.steps);

  sg::shard(task.model.parameters(), world, shard_options(task, s, world));
  sg::optim::AdamW optimizer = make_optimizer(task.trained, s.lr);
  if (saved) {
    folder->load(task.trained, optimizer);
    say(world, "resuming after step {} of {}", *saved, s.steps);
  } else if (s.resume) {
    say(world, "{} has no checkpoint yet, so the run starts at its beginning", s.out);
  }
  Metrics metrics(world, s.metrics,
                  saved ? std::optional(Metrics::Resumed{*saved, saved == s.steps}) : std::nullopt);
  if (task.begin) task.begin(saved.has_value());
  task.model.train();
  const std::int64_t done =
      run_steps(task, s, saved.value_or(0), optimizer, folder ? &*folder : nullptr, metrics, world);
  if (folder) say(world, "step {} is saved in {}", done, s.out);
  if (done < s.steps) return;
  task.model.eval();
  evaluate(task.held_out, {s.eval_limit, s.micro_batch(world), s.context_ranks, done, true},
           metrics, world);
  if (task.finish) task.finish();
}

}  // namespace samples
