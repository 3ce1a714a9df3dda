#include "trainers/folder_files.h"

#include <shardgrad/autograd/files/reader.h>
#include <shardgrad/nn/tokenizers/reading/file_names.h>

namespace samples {

namespace fs = std::filesystem;

std::vector<std::string> small_file_names() {
  std::vector<std::string> names = shardgrad::detail::tokenizer_file_names();
  names.insert(names.end(), {kConfigFile, shardgrad::detail::kGenerationFile, kAdapterConfigFile,
                             shardgrad::detail::kAdapterLabelsFile});
  return names;
}

std::vector<std::string> model_file_names(const fs::path& folder) {
  std::vector<std::string> names{kAdapterWeightsFile, kWeightsFile, kWeightsIndexFile};
  for (const std::string& part : shardgrad::detail::part_files(folder / kWeightsFile))
    names.push_back(part);
  for (const std::string& name : small_file_names()) names.push_back(name);
  return names;
}

fs::path weights_in(const fs::path& folder) {
  if (fs::exists(folder / kWeightsFile) || fs::exists(folder / kWeightsIndexFile)) {
    return folder / kWeightsFile;
  }
  return fs::exists(folder / kAdapterWeightsFile) ? folder / kAdapterWeightsFile : fs::path();
}

}  // namespace samples
