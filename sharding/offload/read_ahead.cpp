#include "shardgrad/sharding/offload/read_ahead.h"

namespace shardgrad::detail {

ReadAhead::~ReadAhead() {
  {
    const std::lock_guard lock(mutex_);
    ending_ = true;
  }
  woken_.notify_one();
  thread_.join();
}

// If the disk is so far behind, the program has read the oldest already.
void ReadAhead::add(std::function<void()> request) {
  constexpr std::size_t kMostRequests = 1024;
  const std::lock_guard lock(mutex_);
  if (requests_.size() == kMostRequests) requests_.pop_front();
  requests_.push_back(std::move(request));
  woken_.notify_one();
}

void ReadAhead::run() {
  std::unique_lock lock(mutex_);
  while (true) {
    woken_.wait(lock, [this] { return ending_ || !requests_.empty(); });
    if (ending_) return;
    const std::function<void()> request = std::move(requests_.front());
    requests_.pop_front();
    lock.unlock();
    request();
    lock.lock();
  }
}

}  // namespace shardgrad::detail
