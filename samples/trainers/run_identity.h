#pragma once

#include <filesystem>
#include <map>
#include <string>

namespace samples {

/// What a run is, as its checkpoints record it: for each flag that decides the result, its value.
/// An empty value stands for a flag that was not given, and is not recorded.
using RunIdentity = std::map<std::string, std::string>;

/// The note that gives a checkpoint's step.
constexpr const char* kStepKey = "step";
/// The note that holds the text of the model's config.json, unless the run trains an adapter.
constexpr const char* kConfigKey = "configuration";
/// The note that says which of the trainers' rules a run follows. One with none goes on as it
/// began: it adds special tokens to every text, and leaves a classifier's logit 0 free.
constexpr const char* kRulesKey = "rules";

/// The identity of the run in a folder, among other notes. Empty if there is no run to resume.
RunIdentity saved_identity(const std::filesystem::path& folder);

/// Whether a run that began so follows today's rules, as a new one does.
inline bool has_current_rules(const RunIdentity& begun) {
  return begun.empty() || begun.contains(kRulesKey);
}

/// A line for each thing in which `now` differs from the notes of the run in a folder.
std::string differences(const std::filesystem::path& folder, RunIdentity noted,
                        const RunIdentity& now);

}  // namespace samples
