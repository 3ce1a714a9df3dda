#pragma once

#include <set>

#include "shardgrad/nn/models/folder/settings.h"
#include "shardgrad/nn/models/model.h"

namespace shardgrad::detail {

/// Some layers, by the ends of their names or else by a pattern for the whole.
struct Selection {
  static Selection from(const Settings& config, const char* key);
  bool contains(const std::string& layer) const;
  Settings::Value value() const { return pattern ? Settings::Value(*pattern) : names; }

  Settings::Words names;
  std::optional<std::string> pattern{};
};

/// What PEFT's adapter_config.json says of a LoRA adapter.
struct Adapter {
  /// Throws for options that are out of range.
  static Adapter from(const models::LoraOptions& options);
  /// Refuses every setting that it would not follow.
  static Adapter from(const Settings& config);

  /// Whether it adapts the linear layer of this name.
  bool targets(const std::string& layer) const;
  /// Whether `modules_to_save` gives it a trainable copy of the base's parameter of this name.
  bool copies(const std::string& parameter) const;
  /// What B A is multiplied by.
  double scale() const;
  /// Its part of the file.
  Settings config() const;

  std::int64_t rank;
  double alpha;
  double dropout;
  bool rank_stabilised;
  Selection included;
  Selection excluded{};
  Settings::Words modules_to_save{};
  /// Whether the copy of a tied weight stays tied.
  bool keeps_ties = false;
  /// The base's parameters in whose place it has its own.
  std::set<std::string> replaced{};
};

/// Whether a parameter lies in a module whose name ends in `end`.
bool lies_in(const std::string& parameter, const std::string& end);

/// Whether a dotted name is `end`, or ends in it after a dot.
bool ends_in(const std::string& name, const std::string& end);

}  // namespace shardgrad::detail
