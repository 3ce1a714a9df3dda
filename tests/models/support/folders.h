#pragma once

#include <shardgrad/models.h>

#include "shardgrad/nn/models/folder/settings.h"
#include "tests/samples/fixtures.h"
#include "tests/support/scratch.h"

namespace testing {

using sg::detail::Settings;
using sg::models::CausalLM;
using sg::models::SequenceClassifier;
using sg::models::TextEncoder;

constexpr sg::models::ModelOptions kDouble{.dtype = sg::DType::Float64};

/// Two rows of ids that every fixture takes.
inline sg::Tensor some_ids() {
  return sg::from_vector<int>({5, 80, 3, 41, 7, 200, 9, 12, 33, 1, 150, 2, 2, 64}, {2, 7});
}

/// A copy of a fixture, to change.
struct Copy : Scratch {
  explicit Copy(const char* name) { std::filesystem::copy(fixture(name), path()); }

  /// Changes a setting to the value of a JSON text, or removes it for "".
  void set(const std::string& key, const std::string& json,
           const char* file = "config.json") const {
    Settings settings = Settings::read(*this / file);
    settings.erase(key.c_str());
    write(file, settings.dump().insert(1, json.empty() ? "" : '"' + key + "\": " + json + ","));
  }

  /// Stores the weights under other names, or none for "", in several files, with some more.
  void rename(const std::function<std::string(std::string)>& renamed, sg::Parameters more) const {
    for (const auto& [name, tensor] : sg::read_tensors(*this / "model.safetensors")) {
      if (!renamed(name).empty()) more.add(renamed(name), tensor);
    }
    sg::save(more, *this / "model.safetensors", {.max_file_bytes = 10'000});
  }
};

}  // namespace testing
