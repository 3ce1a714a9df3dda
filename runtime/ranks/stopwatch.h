#pragma once

#include <algorithm>
#include <chrono>

namespace shardgrad::detail {

/// How long a thread has waited while its process was running. The thread reads it many times a
/// second, so a longer gap means that the job was suspended, and no rank is late for that.
class Stopwatch {
 public:
  using Clock = std::chrono::steady_clock;

  Clock::duration read() {
    const Clock::time_point now = Clock::now();
    waited_ += std::min<Clock::duration>(now - last_, kLongestGap);
    last_ = now;
    return waited_;
  }

 private:
  static constexpr std::chrono::milliseconds kLongestGap{500};

  Clock::time_point last_ = Clock::now();
  Clock::duration waited_{};
};

}  // namespace shardgrad::detail
