#pragma once

#include <cmath>
#include <string>
#include <string_view>
#include <vector>

#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {

/// Throws unless the hyperparameter is finite, not negative, and below `limit`.
inline void check_hyperparameter(const char* name, double value, double limit = INFINITY) {
  if (value >= 0 && value < limit) return;
  fail("optimizer: {} is {}, and must lie in [0, {})", name, value, limit);
}

/// Throws unless a group's options have that name.
template <class Value>
std::size_t position_of_option(const std::vector<std::pair<std::string, Value>>& options,
                               std::string_view name) {
  for (std::size_t i = 0; i < options.size(); ++i) {
    if (options[i].first == name) return i;
  }
  fail("optimizer: the group has no option '{}'; give it to add_group", name);
}

}  // namespace shardgrad::detail
