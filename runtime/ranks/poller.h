#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "shardgrad/runtime/ranks/background.h"

namespace shardgrad::detail {

/// A thread that polls communication between `take_over` and `hand_back`, and at no other time.
class Poller : Immovable {
 public:
  explicit Poller(Background& background);
  ~Poller();

  void take_over();
  /// Returns once the thread has let go.
  void hand_back();

 private:
  void run();

  Background& background_;
  std::mutex mutex_;
  std::condition_variable woken_;
  bool on_duty_ = false;
  /// Since its last poll. If so it stays awake, and a short kernel need not wake it.
  bool called_ = false;
  bool asleep_ = false;
  bool ending_ = false;
  std::thread thread_{[this] { run(); }};
};

}  // namespace shardgrad::detail
