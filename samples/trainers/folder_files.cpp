#include "trainers/folder_files.h"

#include <shardgrad/models.h>

#include <fstream>
#include <sstream>

namespace samples {

namespace fs = std::filesystem;

Files small_files_in(const fs::path& folder) {
  Files files;
  const auto add = [&](const fs::path& path) {
    if (!is_regular_file(path)) return;
    std::ostringstream bytes;
    bytes << std::ifstream(path, std::ios::binary).rdbuf();
    files[path.lexically_relative(folder)] = bytes.str();
  };
  for (const std::string& name : shardgrad::models::folder_file_names(folder)) {
    if (name.find(".safetensors") == std::string::npos) add(folder / name);
    if (!is_directory(folder / name)) continue;
    for (const fs::path& inner : fs::directory_iterator(folder / name)) add(inner);
  }
  return files;
}

fs::path weights_in(const fs::path& folder) {
  if (fs::exists(folder / kWeightsFile) || fs::exists(folder / kWeightsIndexFile)) {
    return folder / kWeightsFile;
  }
  return fs::exists(folder / kAdapterWeightsFile) ? folder / kAdapterWeightsFile : fs::path();
}

}  // namespace samples
