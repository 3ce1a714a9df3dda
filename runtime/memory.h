#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "shardgrad/runtime/device.h"

namespace shardgrad {

/// What a device's allocator holds for this process.
struct MemoryStats {
  std::size_t allocated_bytes = 0;       ///< In use now.
  std::size_t peak_allocated_bytes = 0;  ///< The most in use since `reset_peak_memory`.
  std::size_t reserved_bytes = 0;        ///< In use, or cached for reuse.
  std::uint64_t system_allocations = 0;  ///< How often the cache had to ask the system.
};

/// The figures of a device's allocator.
MemoryStats memory_stats(Device device = default_device());

/// The bytes that a device has in all. For the CPU that is the host's memory, or what a container
/// allows of it, and its swap space.
std::size_t memory_capacity(Device device = default_device());

/// Starts the peak afresh from what is in use now.
void reset_peak_memory(Device device = default_device());

/// Gives cached memory back to the system.
void empty_cache(Device device = default_device());

/// Makes an allocation throw `OutOfMemory` if more than `bytes` would be in use. None: no limit.
void set_memory_limit(std::optional<std::size_t> bytes, Device device = default_device());

}  // namespace shardgrad
