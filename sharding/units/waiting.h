#pragma once

#include <chrono>

#include "shardgrad/runtime/reporting/trace.h"

namespace shardgrad::detail {

/// A wait for other ranks, whose time goes on the timeline and into one of the World's stats.
class Waiting : Immovable {
 public:
  Waiting(const char* what, double& seconds) : traced_("wait", what), seconds_(seconds) {}
  ~Waiting() { seconds_ += std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;

  TraceSpan traced_;
  double& seconds_;
  Clock::time_point start_ = Clock::now();
};

}  // namespace shardgrad::detail
