#pragma once

#include <shardgrad/nn/schedules.h>

#include <cmath>
#include <cstdint>

#include "job/refuse.h"

namespace samples {

/// The share of the peak learning rate at a step, counted from 0: it rises for `warm_up` steps,
/// and then falls along a cosine to a tenth.
inline double schedule(std::int64_t step, std::int64_t steps, std::int64_t warm_up) {
  return shardgrad::optim::cosine_schedule(step, steps, {warm_up, 0.1});
}

/// Ends a run whose loss at a step, counted from 1, shows that the rate was too high.
inline void require_finite(double loss, std::int64_t step) {
  if (!std::isfinite(loss)) refuse("the loss is {} at step {}; lower --lr", loss, step);
}

}  // namespace samples
