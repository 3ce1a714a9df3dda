#pragma once

#include <cstddef>
#include <utility>

#include "shardgrad/runtime/device.h"

namespace shardgrad::detail {

class Allocator;

/// Uninitialised memory from a device's caching allocator. It may be dropped on any thread.
class Buffer {
 public:
  Buffer() = default;
  /// Throws `OutOfMemory` if the device has no room.
  Buffer(Device device, std::size_t bytes);
  Buffer(Buffer&& other) noexcept { swap(other); }
  Buffer& operator=(Buffer other) noexcept {
    swap(other);
    return *this;
  }
  ~Buffer();

  std::byte* data() const { return data_; }

  /// Counts this thread's allocations down, and fails the one that takes it to 0. Tests set it.
  static std::size_t& allocations_until_failure();

 private:
  void swap(Buffer& other) noexcept {
    std::swap(allocator_, other.allocator_);
    std::swap(data_, other.data_);
    std::swap(bytes_, other.bytes_);
  }

  Allocator* allocator_ = nullptr;
  std::byte* data_ = nullptr;
  std::size_t bytes_ = 0;
};

}  // namespace shardgrad::detail
