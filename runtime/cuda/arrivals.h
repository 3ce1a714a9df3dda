#pragma once

#include <deque>
#include <exception>
#include <functional>
#include <mutex>

#include "shardgrad/runtime/scoped.h"

namespace shardgrad::detail::cuda {

/// What the host has to do once a stream has passed certain points. It does so when it has waited
/// for the stream anyway, so this costs no wait of its own.
class Arrivals : Immovable {
 public:
  /// Adds a task for when all that the stream has been given until now is done.
  void add(std::function<void()> task);
  /// How many were ever added.
  std::uint64_t added();
  /// Runs those of the first `count` that have not run, in order, and keeps the first exception.
  void run(std::uint64_t count);

  bool failed();
  /// The exception that was kept, if any, which is then forgotten.
  std::exception_ptr take_failure();

 private:
  std::mutex mutex_;
  std::deque<std::function<void()>> tasks_;
  std::uint64_t done_ = 0;
  std::exception_ptr failure_;
};

}  // namespace shardgrad::detail::cuda
