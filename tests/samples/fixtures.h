#pragma once

#include <filesystem>

namespace testing {

/// A folder that scripts/dev/make_model_fixtures.py wrote: an architecture's name, such as "gpt2".
inline std::filesystem::path fixture(const char* name) {
  return std::filesystem::path(SHARDGRAD_TESTS_DIR) / "samples" / "fixtures" / name;
}

}  // namespace testing
