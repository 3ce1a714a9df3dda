#include "trainers/hold_out.h"

#include <map>

namespace samples {

std::vector<bool> held_out(std::span<const std::int64_t> labels, HoldOut rule) {
  std::vector<bool> held;
  std::map<std::int64_t, std::int64_t> seen;
  for (const std::int64_t label : labels) {
    held.push_back(rule == HoldOut::ByClass ? ++seen[label] % 10 == 5 : held.size() % 10 == 9);
  }
  return held;
}

HoldOut fair_hold_out(std::span<const std::int64_t> labels) {
  if (labels.size() < 10) return HoldOut::EveryTenth;  // There is no tenth to share.
  struct Count {
    std::int64_t all = 0, held = 0;
  };
  std::map<std::int64_t, Count> counts;
  const std::vector<bool> held = held_out(labels, HoldOut::EveryTenth);
  for (std::size_t i = 0; i < labels.size(); ++i) {
    ++counts[labels[i]].all;
    if (held[i]) ++counts[labels[i]].held;
  }
  for (const auto& [label, count] : counts) {
    // The share of a class of under five rounds to nothing, and one example is never too many.
    const bool too_few = count.all >= 5 && 20 * count.held < count.all;
    const bool too_many = count.held > 1 && 5 * count.held > count.all;
    if (too_few || too_many || count.held == count.all) return HoldOut::ByClass;
  }
  return HoldOut::EveryTenth;
}

}  // namespace samples
