#include "shardgrad/runtime/cuda/watchdog.h"

#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail::cuda {
namespace {

constexpr auto kInterval = std::chrono::milliseconds(250);

thread_local Watchdog* latest = nullptr;

}  // namespace

Watchdog::Watchdog(Communicator& ranks) : ranks_(ranks), earlier_(std::exchange(latest, this)) {}

// Worlds may end in any order.
Watchdog::~Watchdog() {
  Watchdog** link = &latest;
  while (*link != nullptr && *link != this) link = &(*link)->earlier_;
  if (*link != nullptr) *link = earlier_;
  {
    const std::lock_guard lock(mutex_);
    ending_ = true;
  }
  woken_.notify_one();
  thread_.join();
}

Communicator* Watchdog::driven() { return latest != nullptr ? &latest->ranks_ : nullptr; }

void Watchdog::note(const char* doing) {
  const std::lock_guard lock(mutex_);
  doing_ = doing;
  if (doing != nullptr) in_call_ = {};
}

// The lock keeps a call that returns at last from going on into MPI while the job is being ended.
void Watchdog::run() {
  std::unique_lock lock(mutex_);
  while (!woken_.wait_for(lock, kInterval, [this] { return ending_; })) {
    if (doing_ == nullptr || in_call_.read() < ranks_.timeout) continue;
    ranks_.end_job(text("timed out after {} s in a call to {} (SHARDGRAD_TIMEOUT sets the limit)",
                        ranks_.timeout.count(), doing_));
  }
}

Watched::Watched(const char* doing) {
  if (latest != nullptr) latest->note(doing);
}

Watched::~Watched() {
  if (latest != nullptr) latest->note(nullptr);
}

}  // namespace shardgrad::detail::cuda
