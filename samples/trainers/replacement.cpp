#include "trainers/replacement.h"

#include <vector>

#include "models/model_folder.h"
#include "text/tokenizer.h"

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
    fs::remove((folder / kWeightsFile).concat(".index.json"));
    fs::remove(folder / kWeightsFile);
    for (const char* name : kTokenizerFiles) fs::remove(folder / name);
    fs::remove(folder / kConfigFile);
    fs::rename(stored, moving);
  }
  if (has_weights(moving)) {
    for (const fs::path& file : std::vector<fs::path>(fs::directory_iterator(moving), {})) {
      if (file.filename() != kWeightsFile) fs::rename(file, folder / file.filename());
    }
    fs::rename(moving / kWeightsFile, folder / kWeightsFile);
  }
  fs::remove_all(stored);
  fs::remove(moving);
}

}  // namespace samples
