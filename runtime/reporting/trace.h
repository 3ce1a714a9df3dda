#pragma once

#include <chrono>
#include <string>
#include <string_view>

#include "shardgrad/runtime/language/this_thread.h"
#include "shardgrad/runtime/scoped.h"

namespace shardgrad::detail {

/// One rank's timeline, as events in the JSON trace format that Perfetto opens.
class Trace : Immovable {
 public:
  explicit Trace(int rank);

  /// Microseconds since the trace began.
  double now() const {
    return std::chrono::duration<double, std::micro>(Clock::now() - start_).count();
  }

  /// Something that began at `start` and ends now.
  void span(const char* category, std::string_view name, double start);
  /// Something that happens to a unit now.
  void event(const char* name, std::string_view unit, const char* cause);
  void counter(const char* name, std::size_t value);

  /// The events so far, each behind a comma.
  const std::string& events() const { return events_; }

 private:
  using Clock = std::chrono::steady_clock;

  void add(char phase, const char* category, std::string_view name, double start,
           std::string_view rest);

  int rank_;
  Clock::time_point start_ = Clock::now();
  std::string events_;
  bool full_ = false;
};

/// Puts its own lifetime on the timeline.
class TraceSpan : Immovable {
 public:
  TraceSpan(const char* category, const char* name)
      : category_(category),
        name_(name),
        start_(this_thread.trace != nullptr ? this_thread.trace->now() : 0) {}
  ~TraceSpan() {
    if (this_thread.trace != nullptr) this_thread.trace->span(category_, name_, start_);
  }

 private:
  const char* category_;
  const char* name_;
  double start_;
};

}  // namespace shardgrad::detail
