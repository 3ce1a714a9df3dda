#include "shardgrad/runtime/memory/transient.h"

#include <mutex>
#include <optional>

#include "shardgrad/runtime/memory/pins.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

class TransientBacking final : public Backing {
 public:
  explicit TransientBacking(std::function<Array()> compute) : compute_(std::move(compute)) {}

  void hold(Access access) override {
    if (access == Access::Write) fail("a tensor that is computed at each use cannot be written");
    const std::lock_guard lock(mutex_);
    ++holds_;
  }

  std::byte* acquire(Stream /*stream*/) override {
    const std::lock_guard lock(mutex_);
    if (!pins_) {
      values_ = compute_();
      pins_.emplace("recompute", std::initializer_list<Use>{reading(values_)});
    }
    return (*pins_)[0];
  }

  void release() noexcept override {
    const std::lock_guard lock(mutex_);
    if (--holds_ > 0) return;
    pins_.reset();
    values_ = {};
  }

 private:
  std::function<Array()> compute_;
  std::mutex mutex_;  // threads may go back through one graph that they retain
  int holds_ = 0;
  Array values_;
  std::optional<Pins> pins_;
};

}  // namespace

void make_transient(Storage& storage, std::function<Array()> compute) {
  storage.attach(std::make_unique<TransientBacking>(std::move(compute)));
}

}  // namespace shardgrad::detail
