#include "trainers/run_folder.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <regex>
#include <utility>

#include <shardgrad/models.h>
#include "job/refuse.h"

namespace samples {
namespace {

namespace fs = std::filesystem;

using sg::FolderUpdate;

constexpr const char* kOptimizerKey = "optimizer";

// Loaders take every *.safetensors for weights, so only older runs have that ending.
bool is_state_file(const std::string& name) {
  static const std::regex pattern(
      R"(optimizer-step-\d+b?\.(state|safetensors)(\.partial|\.shardgrad-lock)?)");
  return name.size() < 100 && std::regex_match(name, pattern);
}

/// The optimizer's file that the folder's weights name, if any; nothing if they cannot be read.
std::optional<std::string> state_in_force(const fs::path& folder) {
  try {
    return has_weights(folder) ? sg::read_header(weights_in(folder)).metadata[kOptimizerKey] : "";
  } catch (const sg::Error&) {
    return std::nullopt;
  }
}

}  // namespace

RunFolder::RunFolder(fs::path path, IfTaken if_taken, Files files, RunIdentity identity,
                     sg::World& world)
    : path_(std::move(path)),
      files_(std::move(files)),
      identity_(std::move(identity)),
      world_(world) {
  world.barrier();  // No rank is in `saved_identity` while files move.
  if (world.rank() == 0) take();
  world.barrier();
  if (if_taken == IfTaken::Resume && has_weights(path_)) {
    resume_from(sg::read_header(weights_in(path_)).metadata);
  } else if (if_taken == IfTaken::Overwrite) {
    optimizer_file_ = state_in_force(path_).value_or("");
    replacing_ = holds_another_model();
  } else if (has_weights(path_)) {
    refuse(
        "{} holds a model already; add --resume to go on with its run, or --overwrite to "
        "replace it, or choose another --out",
        path_.string());
  } else if (const std::string name = foreign_file(); !name.empty()) {
    refuse("{} holds another model's {}; add --overwrite to replace it, or choose another --out",
           path_.string(), name);
  }
  remove_stale_states();
  // No copy of a corpus may take the room for a checkpoint, or be left beside a finished model.
  for (const char* ending : {"", ".partial"}) {
    if (std::error_code ignored; world.rank() == 0) {
      fs::remove(path_ / (kTokensFile + std::string(ending)), ignored);
    }
  }
  world.barrier();
}

const char* RunFolder::weights_name() const {
  return files_.contains(kAdapterConfigFile) ? kAdapterWeightsFile : kWeightsFile;
}

void RunFolder::take() {
  std::error_code error;
  fs::create_directories(path_, error);
  if (error) refuse("cannot use {} as the folder for --out: {}", path_.string(), error.message());
  lock_.emplace(path_);
  // A run stores its weights last, so with those what it has staged is whole.
  FolderUpdate last(path_);
  if (!saved_identity(FolderUpdate::staging(path_)).contains(kStepKey)) return;
  last.keep_staged();
  last.commit(sg::models::folder_file_names(path_));
}

void RunFolder::resume_from(const std::map<std::string, std::string>& metadata) {
  const auto noted = [&](const std::string& key) {
    return metadata.contains(key) ? metadata.at(key) : "";
  };
  optimizer_file_ = noted(kOptimizerKey);
  const std::string digits = noted(kStepKey);
  std::int64_t step = -1;
  std::from_chars(digits.data(), digits.data() + digits.size(), step);
  if (!is_state_file(optimizer_file_) || step < 0) {
    refuse("{} holds a model, but no run to resume; fine-tune it with --model and another --out",
           path_.string());
  }
  if (const std::string lines = differences(path_, metadata, identity_); !lines.empty()) {
    refuse("{} holds another run; resume it with its own settings, or choose another --out:{}",
           path_.string(), lines);
  }
  saved_step_ = step;
}

std::string RunFolder::foreign_file() const {
  for (const auto& [name, bytes] : small_files_in(path_)) {
    if (!files_.contains(name) || files_.at(name) != bytes) return name;
  }
  return "";
}

bool RunFolder::holds_another_model() const {
  const auto is_there = [&](const auto& file) { return fs::exists(path_ / file.first); };
  return !foreign_file().empty() ||
         (has_weights(path_) && !std::all_of(files_.begin(), files_.end(), is_there));
}

void RunFolder::remove_stale_states() const {
  if (world_.rank() != 0) return;
  const std::optional<std::string> kept = state_in_force(path_);
  if (!kept) return;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(path_, ignored)) {
    const std::string name = entry.path().filename();
    if (is_state_file(name) && name != *kept) fs::remove(entry.path(), ignored);
  }
}

void RunFolder::load(const sg::Parameters& parameters, sg::optim::Optimizer& optimizer) const {
  sg::load(parameters, path_ / weights_name());
  sg::load(optimizer.state_dict(), path_ / optimizer_file_);
}

void RunFolder::save(std::int64_t step, const sg::Parameters& parameters,
                     sg::optim::Optimizer& optimizer) {
  if (const sg::NoGrad unrecorded; !std::isfinite(parameters.norm().item<double>())) {
    refuse("the weights are not finite after step {}, and were not saved; lower --lr", step);
  }
  remove_stale_states();
  std::string name = fmt::format("optimizer-step-{}.state", step);
  if (name == optimizer_file_) name = fmt::format("optimizer-step-{}b.state", step);
  sg::SaveOptions options{.metadata = identity_};
  std::erase_if(options.metadata, [](const auto& note) { return note.second.empty(); });
  options.metadata[kStepKey] = std::to_string(step);
  options.metadata[kOptimizerKey] = name;
  const fs::path folder = replacing_ ? fs::path(FolderUpdate::staging(path_)) : path_;
  // The state has a new name, and is as private as the last, or else as the weights.
  const fs::path last = path_ / optimizer_file_;
  const sg::SaveOptions of_state{.permissions_of =
                                     fs::is_regular_file(last) ? last : weights_in(path_)};
  std::optional<FolderUpdate> replacement;
  try {
    world_.together([&] {
      if (world_.rank() != 0) return;
      if (replacing_) return replacement.emplace(path_).begin(files_);
      for (const auto& [file, bytes] : files_) {
        fs::create_directories((path_ / file).parent_path());
        if (!fs::exists(path_ / file)) sg::save_bytes(bytes, path_ / file);
      }
    });
    world_.together([&] {
      sg::save(optimizer.state_dict(), folder / name, of_state);
      sg::save(parameters, folder / weights_name(), options);
    });
  } catch (const sg::Error& error) {
    remove_stale_states();
    if (saved_step_) {
      refuse("{}; the checkpoint of step {} is intact, and --resume goes on from it", error.what(),
             *saved_step_);
    }
    if (!has_weights(path_)) throw;
    refuse("{}; the model that was in {} is intact", error.what(), path_.string());
  }
  if (replacement) replacement->commit(sg::models::folder_file_names(path_));
  replacing_ = false;
  saved_step_ = step;
  optimizer_file_ = name;
  remove_stale_states();
}

}  // namespace samples
