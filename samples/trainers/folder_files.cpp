#include "trainers/folder_files.h"

#include <shardgrad/nn/tokenizers/reading/file_names.h>

namespace samples {

namespace fs = std::filesystem;

std::vector<std::string> small_file_names() {
  using shardgrad::detail::kTokenizerFiles;
  std::vector<std::string> names(kTokenizerFiles.begin(), kTokenizerFiles.end());
  names.insert(names.end(), {kConfigFile, "generation_config.json", kAdapterConfigFile});
  return names;
}

fs::path weights_in(const fs::path& folder) {
  if (fs::exists(folder / kWeightsFile) || fs::exists(folder / kWeightsIndexFile)) {
    return folder / kWeightsFile;
  }
  return fs::exists(folder / kAdapterWeightsFile) ? folder / kAdapterWeightsFile : fs::path();
}

}  // namespace samples
