#pragma once

#include <cstdint>

/// \file
/// Learning-rate schedules. Each gives the share of the full rate at a step, counted from 0, so a
/// run that resumes needs only its step:
///
///     optimizer.set_lr_factor(sg::optim::cosine_schedule(step, steps, {.warmup_steps = 100}));

namespace shardgrad::optim {

/// Options of the schedules.
struct ScheduleOptions {
  /// For this many steps the share rises in a line, from 1 / `warmup_steps` to 1. Then it decays.
  std::int64_t warmup_steps = 0;
  /// The share at which the decay ends.
  double min_factor = 0;
};

/// Falls in a line, to reach its end at the step `steps`.
double linear_schedule(std::int64_t step, std::int64_t steps, ScheduleOptions options = {});
/// Falls along half a cosine, to reach its end at the step `steps`.
double cosine_schedule(std::int64_t step, std::int64_t steps, ScheduleOptions options = {});
/// Is multiplied by `gamma` after every `step_size` steps.
double step_schedule(std::int64_t step, std::int64_t step_size, double gamma,
                     ScheduleOptions options = {});
/// Is multiplied by `gamma` after every step.
double exponential_schedule(std::int64_t step, double gamma, ScheduleOptions options = {});
/// Falls as one over the square root of the number of steps.
double inverse_sqrt_schedule(std::int64_t step, ScheduleOptions options = {});

}  // namespace shardgrad::optim
