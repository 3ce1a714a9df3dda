#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

#include "shardgrad/runtime/scoped.h"

namespace shardgrad::detail {

/// A thread that asks the system for files' bytes, and so waits for a busy disk in the program's
/// place. No result depends on it, so it drops what is left at its end.
class ReadAhead : Immovable {
 public:
  ReadAhead() = default;
  ~ReadAhead();

  void add(std::function<void()> request);

 private:
  void run();

  std::mutex mutex_;
  std::condition_variable woken_;
  std::deque<std::function<void()>> requests_;
  bool ending_ = false;
  std::thread thread_{[this] { run(); }};
};

}  // namespace shardgrad::detail
