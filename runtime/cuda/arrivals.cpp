#include "shardgrad/runtime/cuda/arrivals.h"

#include <utility>

namespace shardgrad::detail::cuda {

void Arrivals::add(std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  tasks_.push_back(std::move(task));
}

std::uint64_t Arrivals::added() {
  const std::lock_guard lock(mutex_);
  return done_ + tasks_.size();
}

void Arrivals::run(std::uint64_t count) {
  const std::lock_guard lock(mutex_);
  for (; done_ < count; ++done_, tasks_.pop_front()) {
    try {
      tasks_.front()();
    } catch (const std::exception&) {
      if (!failure_) failure_ = std::current_exception();
    }
  }
}

bool Arrivals::failed() {
  const std::lock_guard lock(mutex_);
  return failure_ != nullptr;
}

std::exception_ptr Arrivals::take_failure() {
  const std::lock_guard lock(mutex_);
  return std::exchange(failure_, nullptr);
}

}  // namespace shardgrad::detail::cuda
