#include "trainers/run_folder.h"

#include <dirent.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cmath>
#include <cstring>
#include <utility>

#include "job/refuse.h"
#include "text/plumbing.h"
#include "trainers/replacement.h"

namespace samples {
namespace {

namespace fs = std::filesystem;

constexpr const char* kStepKey = "step";
constexpr const char* kOptimizerKey = "optimizer";

bool is_state_file(const std::string& name) {
  // A save that was killed leaves the last two.
  return name.starts_with("optimizer-step-") &&
         (name.ends_with(".safetensors") || name.ends_with(".safetensors.partial") ||
          name.ends_with(".safetensors.shardgrad-lock"));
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

RunIdentity saved_identity(const fs::path& folder) {
  for (const fs::path& place : places_of_weights(folder)) {
    if (!has_weights(place)) continue;
    RunIdentity notes = sg::read_header(weights_in(place)).metadata;
    if (notes.contains(kStepKey)) return notes;
    break;
  }
  return {};
}

RunFolder::RunFolder(fs::path path, IfTaken if_taken, Files files, RunIdentity identity,
                     sg::World& world)
    : path_(std::move(path)),
      files_(std::move(files)),
      identity_(std::move(identity)),
      world_(world) {
  world.barrier();  // No rank is in `saved_identity` while files move.
  if (world.rank() == 0) {
    lock();
    settle_replacement(path_);
  }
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
  world.barrier();
}

const char* RunFolder::weights_name() const {
  return files_.contains(kAdapterConfigFile) ? kAdapterWeightsFile : kWeightsFile;
}

void RunFolder::lock() {
  std::error_code error;
  fs::create_directories(path_, error);
  DIR* folder = error || access(path_.c_str(), W_OK) != 0 ? nullptr : opendir(path_.c_str());
  if (folder == nullptr) {
    refuse("cannot use {} as the folder for --out: {}", path_.string(),
           error ? error.message() : std::strerror(errno));
  }
  lock_ = std::shared_ptr<DIR>(folder, closedir);
  // The lock goes with the process, however that ends. Some file systems have none.
  if (flock(dirfd(folder), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    refuse("another run is writing to {}; stop it, or choose another --out", path_.string());
  }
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
  const auto shown = [](const std::string& value) { return value.empty() ? "the default" : value; };
  std::string differences;
  for (const auto& [key, value] : identity_) {
    if (noted(key) != value) {
      differences +=
          fmt::format("\n  {} was {}, and is {} now", key, shown(noted(key)), shown(value));
    }
  }
  if (!differences.empty()) {
    refuse("{} holds another run; resume it with its own settings, or choose another --out:{}",
           path_.string(), differences);
  }
  saved_step_ = step;
}

std::string RunFolder::foreign_file() const {
  for (const std::string& name : small_file_names()) {
    if (!fs::exists(path_ / name)) continue;
    if (!files_.contains(name) || files_.at(name) != read_bytes(path_ / name)) return name;
  }
  return "";
}

bool RunFolder::holds_another_model() const {
  const auto is_there = [&](const auto& file) { return fs::exists(path_ / file.first); };
  return !foreign_file().empty() ||
         (has_weights(path_) && !std::all_of(files_.begin(), files_.end(), is_there));
}

void RunFolder::write_files(const fs::path& folder) const {
  fs::create_directory(folder);
  for (const auto& [name, bytes] : files_) {
    if (!fs::exists(folder / name)) sg::save_bytes(bytes, folder / name);
  }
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
  std::string name = fmt::format("optimizer-step-{}.safetensors", step);
  if (name == optimizer_file_) name = fmt::format("optimizer-step-{}b.safetensors", step);
  sg::SaveOptions options{.metadata = identity_};
  std::erase_if(options.metadata, [](const auto& note) { return note.second.empty(); });
  options.metadata[kStepKey] = std::to_string(step);
  options.metadata[kOptimizerKey] = name;
  const fs::path folder = replacing_ ? replacement_of(path_) : path_;
  try {
    world_.together([&] {
      if (world_.rank() == 0) write_files(folder);
    });
    // Every rank writes a state that has nothing sharded, and must be done before any clearing up.
    world_.together([&] {
      sg::save(optimizer.state_dict(), folder / name);
      sg::save(parameters, folder / weights_name(), options);
    });
  } catch (const sg::Error& error) {
    if (world_.rank() == 0) settle_replacement(path_);
    remove_stale_states();
    if (saved_step_) {
      refuse("{}; the checkpoint of step {} is intact, and --resume goes on from it", error.what(),
             *saved_step_);
    }
    if (!has_weights(path_)) throw;
    refuse("{}; the model that was in {} is intact", error.what(), path_.string());
  }
  if (std::exchange(replacing_, false) && world_.rank() == 0) settle_replacement(path_);
  saved_step_ = step;
  optimizer_file_ = name;
  remove_stale_states();
}

}  // namespace samples
