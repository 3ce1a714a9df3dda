#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "shardgrad/runtime/ranks/communicator.h"
#include "shardgrad/runtime/ranks/stopwatch.h"

namespace shardgrad::detail::cuda {

/// Ends a job if the thread that drives it stays in a `Watched` call for longer than the timeout.
/// CUDA and NCCL block without limit, in a launch or while they connect, when a peer has stalled.
class Watchdog : Immovable {
 public:
  /// Watches the calling thread, which must also destroy it.
  explicit Watchdog(Communicator& ranks);
  ~Watchdog();

  /// The job that this thread drives, or null. Of several, it is the latest.
  static Communicator* driven();

 private:
  friend class Watched;

  void note(const char* doing);
  void run();

  Communicator& ranks_;
  Watchdog* earlier_;
  std::mutex mutex_;
  std::condition_variable woken_;
  const char* doing_ = nullptr;
  Stopwatch in_call_;
  bool ending_ = false;
  std::thread thread_{[this] { run(); }};
};

/// Lasts as long as a call of CUDA or NCCL. The thread must not use MPI meanwhile.
class Watched : Immovable {
 public:
  /// `doing` completes "a call to ...".
  explicit Watched(const char* doing);
  ~Watched();
};

/// Makes one such call, and gives its status.
template <class Call>
auto watch(const char* doing, const Call& call) {
  const Watched watched(doing);
  return call();
}

}  // namespace shardgrad::detail::cuda
