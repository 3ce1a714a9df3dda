#pragma once

#include <array>
#include <filesystem>

// Replacing the model in a folder by one with another configuration or tokenizer. No one rename can
// do that, so the new model is first stored whole in a subfolder.

namespace samples {

/// Where to store the model that is to replace that of `folder`. Its weights must come last.
std::filesystem::path replacement_of(const std::filesystem::path& folder);

/// Where the weights that `folder` will have once it is settled may be: in the first that has any.
std::array<std::filesystem::path, 3> places_of_weights(const std::filesystem::path& folder);

/// Moves a whole replacement into the old model's place, and removes one that is not whole.
///
/// One rank calls this. It writes no data. If it is interrupted, another call finishes.
void settle_replacement(const std::filesystem::path& folder);

}  // namespace samples
