#pragma once

#include "shardgrad/nn/models/folder/settings.h"
#include "shardgrad/runtime/reporting/fail.h"

/// A classifier's classes, as a config.json has them.
namespace shardgrad::detail {

/// The names of this many classes, with transformers' own for those that have none.
inline Settings::Words read_labels(const Settings& settings, std::int64_t count) {
  if (count < 1 || count > kMostSize) {
    fail("{}: a classifier has from 1 to {} classes, not {}", settings.source(), kMostSize, count);
  }
  const Settings names = settings.section("id2label");
  Settings::Words labels;
  for (std::int64_t i = 0; i < count; ++i) {
    labels.push_back(names.word(std::to_string(i).c_str(), text("LABEL_{}", i)));
  }
  return labels;
}

inline void write_labels(Settings& settings, const Settings::Words& labels) {
  Settings names, numbers;
  for (std::int64_t i = 0; i < std::ssize(labels); ++i) {
    names.set(std::to_string(i), labels[i]);
    numbers.set(labels[i], i);
  }
  settings.set("id2label", names);
  settings.set("label2id", numbers);
  settings.erase("num_labels");
}

}  // namespace shardgrad::detail
