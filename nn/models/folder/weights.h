#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "shardgrad/autograd/parameters.h"

namespace shardgrad::detail {

class CheckpointReader;

/// Whether there is a safetensors file at this path, or an index that stands for it.
bool has_checkpoint(const std::filesystem::path& file);

/// A file of pretrained weights, under the names that the model has for them.
class Weights {
 public:
  /// Gives a stored tensor's name in the model, or "" to pass it over.
  using Rename = std::function<std::string(const std::string&)>;

  /// Reads the header. `pickle` is the file that older folders have in this one's place.
  Weights(const std::filesystem::path& file, const char* pickle, Rename rename);

  bool has(const std::string& name) const { return stored_.contains(name); }
  std::optional<std::vector<std::int64_t>> shape_of(const std::string& name) const;
  /// Whether the file has both, and they are not copies of each other. It reads them to tell.
  bool differ(const std::string& one, const std::string& other) const;
  /// Whether this rank's part of a weight is as it is stored, in the weight's type.
  bool holds(const std::string& name, const Tensor& weight) const;
  /// Makes new tensors take their values from the file, when they first need them.
  void back(const Parameters& tensors) const;

 private:
  std::string path_;
  std::shared_ptr<const CheckpointReader> checkpoint_;
  Rename rename_;
  /// The name in the file of each that the model has.
  std::map<std::string, std::string> stored_;
};

}  // namespace shardgrad::detail
