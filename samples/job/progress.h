#pragma once

#include <shardgrad/shardgrad.h>

#include <chrono>
#include <cstdint>
#include <string>

namespace samples {

/// The most memory that this process has had resident, in MiB.
double peak_rss_mib();

/// Rank 0's report on a run: a bar on a terminal, and else a line now and then.
class Progress {
 public:
  /// For the steps after `done` up to `steps`, each of `items` things that are called `unit`. A
  /// line starts with `name`.
  Progress(const shardgrad::World& world, std::int64_t done, std::int64_t steps, double items,
           std::string unit, std::string name = "step");
  ~Progress() { end_line(); }

  /// Notes that a step, counted from 1, is done. Returns how many milliseconds it took.
  double step(std::int64_t step, double loss);
  /// Leaves the time since the last step, such as a save's, out of the next one's.
  void restart_step() { last_step_ = Clock::now(); }
  /// Ends the line of the bar, so that something else can be printed.
  void end_line();

 private:
  using Clock = std::chrono::steady_clock;

  bool shown_;
  int columns_;  // 0 if standard output is no terminal
  shardgrad::Device device_;
  std::int64_t first_, steps_;
  double items_;
  std::string unit_, name_;
  Clock::time_point start_ = Clock::now(), last_step_ = start_, last_shown_ = start_;
  bool bar_open_ = false;
};

}  // namespace samples
