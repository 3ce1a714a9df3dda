#pragma once

#include <cstddef>
#include <utility>
#include <vector>

#include "shardgrad/runtime/devices/driver.h"
#include "shardgrad/runtime/language/function_ref.h"
#include "shardgrad/runtime/scoped.h"

namespace shardgrad::detail {

class Allocator;

/// Uninitialised memory from a device's caching allocator. It may be dropped on any thread.
class Buffer {
 public:
  Buffer() = default;
  /// Throws `OutOfMemory` if the device has no room.
  Buffer(Device device, std::size_t bytes, Memory memory = Memory::Device);
  Buffer(Buffer&& other) noexcept { swap(other); }
  Buffer& operator=(Buffer other) noexcept {
    swap(other);
    return *this;
  }
  ~Buffer();

  std::byte* data() const { return data_; }

 private:
  friend class Recycler;

  void swap(Buffer& other) noexcept {
    std::swap(allocator_, other.allocator_);
    std::swap(data_, other.data_);
    std::swap(bytes_, other.bytes_);
  }

  Allocator* allocator_ = nullptr;
  std::byte* data_ = nullptr;
  std::size_t bytes_ = 0;
};

/// `empty_cache` for the host's memory that was locked for a GPU.
void unlock_cached_memory(Device device);

/// Keeps the buffers that some work drops, for the next that it makes. Work that has run here once
/// therefore cannot run out of memory when it runs again.
class Recycler : Immovable {
 public:
  /// Runs work on this thread. Its buffers are rounded up to a power of two.
  void run(FunctionRef<void()> work);

 private:
  friend class Buffer;

  /// Fills a buffer that has its allocator and its size.
  void supply(Buffer& buffer);
  /// Empties a buffer, if there is room to keep it.
  void keep(Buffer& buffer) noexcept;

  std::vector<Buffer> spare_;
  std::size_t made_ = 0;
};

}  // namespace shardgrad::detail
