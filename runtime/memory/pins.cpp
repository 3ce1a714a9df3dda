#include "shardgrad/runtime/memory/pins.h"

#include <algorithm>

#include "shardgrad/runtime/language/this_thread.h"
#include "shardgrad/runtime/memory/offloaded.h"
#include "shardgrad/runtime/ranks/owners.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

Device common_device(const char* op, std::span<const Use> uses) {
  const Array* first = nullptr;
  for (const Use& use : uses) {
    if (!use.array->defined()) continue;
    if (first == nullptr) first = use.array;
    if (use.array->device() != first->device()) {
      fail("{}: its operands are on {} and on {}; move one with to(device)", op, first->device(),
           use.array->device());
    }
  }
  return first != nullptr ? first->device() : Device::cpu();
}

bool has_elements(const Use& use) { return use.array->defined() && use.array->size() > 0; }

}  // namespace

void Pins::check_count(const char* op, std::size_t operands) {
  if (operands > kCapacity) {
    fail("{}: a kernel takes up to {} operands, not {}", op, kCapacity, operands);
  }
}

void Pins::show_watchers(const char* op, std::span<const Use> uses, Work work) {
  if (this_thread.pin_watcher == nullptr) return;
  std::array<Use, kCapacity> shown;
  const auto* end = std::copy_if(uses.begin(), uses.end(), shown.data(), [](const Use& use) {
    return use.array->defined() && !use.array->storage->internal();
  });
  for (PinWatcher* watcher = this_thread.pin_watcher; watcher != nullptr;
       watcher = watcher->innermost_.previous()) {
    watcher->pinning(op, std::span<const Use>(shown.data(), end), work);
  }
}

Pins::Pins(const char* op, std::span<const Use> uses, Work work)
    : stream_{common_device(op, uses)} {
  check_count(op, uses.size());

  show_watchers(op, uses, work);
  try {
    for (const Use& use : uses) {
      if (!has_elements(use) || use.array->storage->backing() == nullptr) continue;
      use.array->storage->backing()->hold(use.access);
      held_[held_count_++] = use.array->storage->backing();
    }
    for (std::size_t i = 0; i < uses.size(); ++i) {
      data_[i] = nullptr;
      if (!has_elements(uses[i])) continue;
      Storage& storage = *uses[i].array->storage;
      std::byte* base =
          storage.backing_ ? storage.backing_->acquire(stream_) : storage.buffer_.data();
      data_[i] = base + uses[i].array->offset * element_size(storage.dtype());
      if (uses[i].access == Access::Write) storage.bump_version();
    }
  } catch (...) {
    release();
    throw;
  }
}

void Pins::release() noexcept {
  while (held_count_ > 0) held_[--held_count_]->release();
}

PinWatcher::PinWatcher() : innermost_(this_thread.pin_watcher, this) {}

void secure_for_write(const char* op, const Array& array) {
  Backing* backing = array.storage->backing();
  if (backing == nullptr || array.size() == 0) return;
  if (array.storage->sharded()) {
    if (Offloaded* part = offloaded(owners_of(array).local(array))) part->secure();
    return;
  }
  backing->hold(Access::Write);
  backing->release();
  const Pins computed(op, {reading(array)});
}

void upload(const Array& to, const void* from) {
  if (Offloaded* home = offloaded(to)) {
    return home->write(to.offset, {static_cast<const std::byte*>(from), to.bytes()});
  }
  const Pins pins("upload", {writing(to)});
  if (pins[0] != nullptr) driver(to.device()).upload(pins.stream(), pins[0], from, to.bytes());
}

void download(void* to, const Array& from) {
  if (Offloaded* home = offloaded(from)) {
    return home->read(from.offset, {static_cast<std::byte*>(to), from.bytes()});
  }
  const Pins pins("download", {reading(from)}, Work::Download);
  if (pins[0] != nullptr) driver(from.device()).download(pins.stream(), to, pins[0], from.bytes());
}

}  // namespace shardgrad::detail
