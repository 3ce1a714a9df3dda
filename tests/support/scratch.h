#pragma once

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>
#include <stdexcept>
#include <string>

#include "tests/support/testing.h"

namespace testing {

/// A new empty folder, which goes with all that it holds at the end of the scope.
class Scratch {
 public:
  Scratch() : path_(std::filesystem::temp_directory_path() / "shardgrad-XXXXXX") {
    if (mkdtemp(path_.data()) == nullptr) throw std::runtime_error("cannot make " + path_);
  }
  ~Scratch() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  const std::string& path() const { return path_; }
  std::string operator/(const std::string& name) const { return path_ + "/" + name; }

  /// Makes a file, and returns its path.
  std::string write(const std::string& name, const std::string& bytes) const {
    std::ofstream(*this / name, std::ios::binary) << bytes;
    return *this / name;
  }

  std::string read(const std::string& name) const {
    std::ostringstream bytes;
    bytes << std::ifstream(*this / name, std::ios::binary).rdbuf();
    return bytes.str();
  }

  std::set<std::string> names(const std::string& folder = ".") const {
    std::set<std::string> found;
    for (const auto& entry : std::filesystem::directory_iterator(*this / folder)) {
      found.insert(entry.path().filename());
    }
    return found;
  }

 private:
  std::string path_;
};

/// Rank 0's scratch folder, which lasts until every rank is done with it.
class SharedScratch {
 public:
  explicit SharedScratch(sg::World& ranks = world()) : ranks_(ranks) {
    const sg::Tensor mine =
        sg::from_vector(std::vector<int>(own_.path().begin(), own_.path().end()));
    for (const int c : ranks.broadcast(mine).to_vector<int>()) path_ += static_cast<char>(c);
  }
  ~SharedScratch() { ranks_.barrier(); }

  std::string operator/(const std::string& name) const { return path_ + "/" + name; }

 private:
  sg::World& ranks_;
  Scratch own_;
  std::string path_;
};

}  // namespace testing
