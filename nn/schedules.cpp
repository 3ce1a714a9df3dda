#include "shardgrad/nn/schedules.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::optim {

using detail::fail;

namespace {

/// The share during the warm-up, and after it `decay` of the steps since.
template <class Decay>
double share(const char* op, std::int64_t step, ScheduleOptions options, Decay decay) {
  if (step < 0 || options.warmup_steps < 0 ||
      !(options.min_factor >= 0 && options.min_factor <= 1)) {
    fail(
        "{}: the step is {}, warmup_steps {} and min_factor {}; none can be negative, nor the last "
        "above 1",
        op, step, options.warmup_steps, options.min_factor);
  }
  if (step < options.warmup_steps) {
    return static_cast<double>(step + 1) / static_cast<double>(options.warmup_steps);
  }
  return std::max(decay(step - options.warmup_steps), options.min_factor);
}

/// The same for a decay from 1 to 0 that is a function of how much of it is done.
template <class Curve>
double share_until(const char* op, std::int64_t step, std::int64_t steps, ScheduleOptions options,
                   Curve curve) {
  if (steps < 1) fail("{}: {} steps are too few", op, steps);
  return share(op, step, options, [&](std::int64_t since) {
    if (step >= steps) return 0.0;
    const double done =
        static_cast<double>(since) / static_cast<double>(steps - options.warmup_steps);
    return options.min_factor + (1 - options.min_factor) * curve(done);
  });
}

double stairs(const char* op, std::int64_t step, std::int64_t step_size, double gamma,
              ScheduleOptions options) {
  if (step_size < 1) fail("{}: a step size of {} is not positive", op, step_size);
  if (!(gamma >= 0 && gamma <= 1)) fail("{}: gamma is {}, and must be from 0 to 1", op, gamma);
  return share(op, step, options, [&](std::int64_t since) {
    const std::int64_t drops = since / step_size;
    return std::pow(gamma, static_cast<double>(drops));
  });
}

}  // namespace

double linear_schedule(std::int64_t step, std::int64_t steps, ScheduleOptions options) {
  return share_until("linear_schedule", step, steps, options, [](double done) { return 1 - done; });
}

double cosine_schedule(std::int64_t step, std::int64_t steps, ScheduleOptions options) {
  return share_until("cosine_schedule", step, steps, options,
                     [](double done) { return (1 + std::cos(std::numbers::pi * done)) / 2; });
}

double step_schedule(std::int64_t step, std::int64_t step_size, double gamma,
                     ScheduleOptions options) {
  return stairs("step_schedule", step, step_size, gamma, options);
}

double exponential_schedule(std::int64_t step, double gamma, ScheduleOptions options) {
  return stairs("exponential_schedule", step, 1, gamma, options);
}

double inverse_sqrt_schedule(std::int64_t step, ScheduleOptions options) {
  return share("inverse_sqrt_schedule", step, options, [&](std::int64_t /*since*/) {
    const auto peak = static_cast<double>(std::max<std::int64_t>(options.warmup_steps, 1));
    return std::sqrt(peak / (static_cast<double>(step) + 1));
  });
}

}  // namespace shardgrad::optim
