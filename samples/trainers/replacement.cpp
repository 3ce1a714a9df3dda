#include "trainers/replacement.h"

#include <vector>

#include "trainers/folder_files.h"

namespace samples {
namespace {

namespace fs = std::filesystem;

/// The replacement's name from when the old model is gone.
constexpr const char* kMoving = "new-model.moving";

}  // namespace

fs::path replacement_of(const fs::path& folder) { return folder / "new-model.partial"; }

std::array<fs::path, 3> places_of_weights(const fs::path& folder) {
  return {replacement_of(folder), folder / kMoving, folder};
}

// The old weights go first and the new come last, so neither stand beside the other's files.
void settle_replacement(const fs::path& folder) {
  const fs::path stored = replacement_of(folder);
  const fs::path moving = folder / kMoving;
  if (has_weights(stored)) {
    for (const char* name : {kWeightsIndexFile, kWeightsFile, kAdapterWeightsFile}) {
      fs::remove(folder / name);
    }
    for (const std::string& name : small_file_names()) fs::remove(folder / name);
    fs::rename(stored, moving);
  }
  if (const fs::path weights = weights_in(moving); !weights.empty()) {
    for (const fs::path& file : std::vector<fs::path>(fs::directory_iterator(moving), {})) {
      if (file != weights) fs::rename(file, folder / file.filename());
    }
    fs::rename(weights, folder / weights.filename());
  }
  fs::remove_all(stored);
  fs::remove(moving);
}

}  // namespace samples
