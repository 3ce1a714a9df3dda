#include "shardgrad/runtime/ranks/poller.h"

#include <chrono>

namespace shardgrad::detail {
namespace {

constexpr auto kInterval = std::chrono::microseconds(200);

}  // namespace

Poller::Poller(Background& background) : background_(background) {}

Poller::~Poller() {
  {
    const std::lock_guard lock(mutex_);
    ending_ = true;
  }
  woken_.notify_one();
  thread_.join();
}

void Poller::take_over() {
  const std::lock_guard lock(mutex_);
  on_duty_ = called_ = true;
  if (std::exchange(asleep_, false)) woken_.notify_one();
}

void Poller::hand_back() {
  const std::lock_guard lock(mutex_);
  on_duty_ = false;
}

void Poller::run() {
  std::unique_lock lock(mutex_);
  while (!ending_) {
    if (on_duty_) {
      background_.advance();
      on_duty_ = background_.needs_polling();
    }
    if (std::exchange(called_, false) || on_duty_) {
      woken_.wait_for(lock, kInterval);
    } else {
      asleep_ = true;
      woken_.wait(lock, [this] { return !asleep_ || ending_; });
    }
  }
}

}  // namespace shardgrad::detail
