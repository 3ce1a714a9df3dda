#include "shardgrad/kernels/calls/deferred.h"

#include <mutex>

#include "shardgrad/runtime/memory/pins.h"

namespace shardgrad::detail {
namespace {

/// Fetches the elements at the first pin, and from then on keeps them like any plain storage.
class DeferredBacking final : public Backing {
 public:
  DeferredBacking(const Storage& storage, std::shared_ptr<const Source> source)
      : storage_(storage), source_(std::move(source)), version_(storage.version()) {}

  const Source* source() const { return storage_.version() == version_ ? source_.get() : nullptr; }

  bool fetched() const {
    const std::lock_guard lock(mutex_);
    return !values_.empty();
  }

  std::byte* acquire(Stream /*stream*/) override {
    // Threads may share a model that they only read.
    const std::lock_guard lock(mutex_);
    if (!values_.empty()) return values_.data();
    Array values = Array::empty("parameter", storage_.size(), storage_.dtype(), storage_.device());
    source_->fill(values);
    return values_.of(std::move(values));
  }

 private:
  const Storage& storage_;
  std::shared_ptr<const Source> source_;
  std::uint64_t version_;
  mutable std::mutex mutex_;
  PinnedArray values_;
};

}  // namespace

Array deferred(std::shared_ptr<const Source> source, const Dims& shape, DType dtype,
               Device device) {
  driver(device);  // throws now, not at the first pin, for a device that this host lacks
  auto storage =
      std::make_shared<Storage>(checked_count("parameter", shape), dtype, device, nullptr);
  defer(*storage, std::move(source));
  return Array::over(storage, shape);
}

void defer(Storage& storage, std::shared_ptr<const Source> source) {
  storage.bump_version();
  storage.attach(std::make_unique<DeferredBacking>(storage, std::move(source)));
}

const Source* source_of(const Storage& storage) {
  const auto* backing = dynamic_cast<const DeferredBacking*>(storage.backing());
  return backing != nullptr ? backing->source() : nullptr;
}

bool is_deferred(const Storage& storage) {
  const auto* backing = dynamic_cast<const DeferredBacking*>(storage.backing());
  return backing != nullptr && !backing->fetched();
}

}  // namespace shardgrad::detail
