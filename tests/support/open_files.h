#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace testing {

/// The descriptors by which this process has files of a folder open, whether or not they have
/// names.
inline std::vector<int> open_files_in(const std::string& folder) {
  std::vector<int> found;
  for (const auto& link : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code closed;
    if (read_symlink(link, closed).parent_path() == std::filesystem::canonical(folder)) {
      found.push_back(std::stoi(link.path().filename()));
    }
  }
  return found;
}

}  // namespace testing
