#pragma once

#include <cmath>

#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {

/// Throws unless the hyperparameter is finite, not negative, and below `limit`.
inline void check_hyperparameter(const char* name, double value, double limit = INFINITY) {
  if (value >= 0 && value < limit) return;
  fail("optimizer: {} is {}, and must lie in [0, {})", name, value, limit);
}

}  // namespace shardgrad::detail
