#pragma once

#include "shardgrad/nn/models/folder/settings.h"
#include "shardgrad/nn/models/model.h"

namespace shardgrad::detail {

/// What PEFT's adapter_config.json says of a LoRA adapter.
struct Adapter {
  /// Throws for options that are out of range.
  static Adapter from(const models::LoraOptions& options);
  /// Refuses every setting that it would not follow.
  static Adapter from(const Settings& config);

  /// Whether it adapts the linear layer of this name.
  bool targets(const std::string& layer) const;
  /// What B A is multiplied by.
  double scale() const;
  /// Its part of the file.
  Settings config() const;

  std::int64_t rank;
  double alpha;
  double dropout;
  bool rank_stabilised;
  /// The ends of the layers' names, unless there is a pattern for the whole.
  Settings::Words names;
  std::optional<std::string> pattern;
};

/// Whether a dotted name is `end`, or ends in it after a dot.
bool ends_in(const std::string& name, const std::string& end);

}  // namespace shardgrad::detail
