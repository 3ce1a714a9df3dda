#include "tests/support/testing.h"

namespace optim = sg::optim;

TEST_CASE("a schedule warms up, decays, and stays at its end") {
  const optim::ScheduleOptions options{.warmup_steps = 2, .min_factor = 0.2};
  const auto check = [](const std::function<double(std::int64_t)>& schedule,
                        const std::vector<double>& expected) {
    for (std::int64_t step = 0; step < std::ssize(expected); ++step) {
      CHECK(schedule(step) == Approx(expected[step]));
    }
  };
  check([&](std::int64_t i) { return optim::linear_schedule(i, 6, options); },
        {0.5, 1, 1, 0.8, 0.6, 0.4, 0.2, 0.2});
  check([&](std::int64_t i) { return optim::cosine_schedule(i, 5, options); },
        {0.5, 1, 1, 0.8, 0.4, 0.2, 0.2});
  check([&](std::int64_t i) { return optim::step_schedule(i, 2, 0.3, options); },
        {0.5, 1, 1, 1, 0.3, 0.3, 0.2});
  check([](std::int64_t i) { return optim::exponential_schedule(i, 0.5); }, {1, 0.5, 0.25});
  CHECK(optim::inverse_sqrt_schedule(7, options) == Approx(0.5));
  CHECK(optim::inverse_sqrt_schedule(INT64_MAX, options) == 0.2);
}

TEST_CASE("a schedule names a value that is out of range") {
  CHECK_ERROR(optim::linear_schedule(-1, 5), "the step is -1");
  CHECK_ERROR(optim::cosine_schedule(0, 0), "0 steps are too few");
  CHECK_ERROR(optim::step_schedule(0, 0, 0.5), "a step size of 0");
  CHECK_ERROR(optim::exponential_schedule(0, 2), "gamma is 2");
}
