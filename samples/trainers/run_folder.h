#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "job/job.h"
#include "trainers/folder_files.h"
#include "trainers/run_identity.h"
#include "trainers/run_lock.h"

namespace samples {

/// What to do with a folder that holds a model already.
enum class IfTaken : std::uint8_t { Refuse, Resume, Overwrite };

/// A run's --out: a Hugging Face folder or, if its files are an adapter's, a PEFT folder, with the
/// optimizer's state beside the weights.
///
/// The weights are replaced last and in one step, and their metadata gives the step and the name
/// of the optimizer's file. So the folder holds one whole checkpoint at every moment. Another
/// model that is there stays whole until the run has stored its own, by a `FolderUpdate`.
class RunFolder {
 public:
  /// Takes the folder for this job alone. `files` are those of the model that never change.
  RunFolder(std::filesystem::path path, IfTaken if_taken, Files files, RunIdentity identity,
            sg::World& world);

  /// How many steps the run has saved, if any checkpoint of it is there.
  std::optional<std::int64_t> saved_step() const { return saved_step_; }
  /// Loads that checkpoint.
  void load(const sg::Parameters& parameters, sg::optim::Optimizer& optimizer) const;
  /// Replaces it, or throws and keeps it.
  void save(std::int64_t step, const sg::Parameters& parameters, sg::optim::Optimizer& optimizer);

 private:
  /// The name of the file that the run saves its weights in.
  const char* weights_name() const;
  /// Locks the folder, and finishes what a killed run has left there.
  void take();
  void resume_from(const std::map<std::string, std::string>& metadata);
  /// A file that is there and is not the run's own, or nothing.
  std::string foreign_file() const;
  /// Whether the folder has another model, which new weights alone would not replace.
  bool holds_another_model() const;

  void remove_stale_states() const;

  std::filesystem::path path_;
  Files files_;
  RunIdentity identity_;
  sg::World& world_;
  std::optional<RunLock> lock_;
  std::optional<std::int64_t> saved_step_;
  std::string optimizer_file_;  // That of the weights in the folder, whichever run's they are.
  bool replacing_ = false;      // Whether the next save replaces another model.
};

}  // namespace samples
