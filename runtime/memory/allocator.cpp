#include "shardgrad/runtime/memory/allocator.h"

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <mutex>
#include <vector>

#include "shardgrad/runtime/devices/driver.h"
#include "shardgrad/runtime/language/this_thread.h"
#include "shardgrad/runtime/memory.h"
#include "shardgrad/runtime/memory/arena.h"
#include "shardgrad/runtime/memory/poison.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {

/// Keeps freed memory, so that a steady training step asks the system for nothing. Large blocks on
/// the CPU share an arena, and all others wait in a bin of their size.
class Allocator {
 public:
  Allocator(Device device, Memory memory)
      : device_(device), memory_(memory), driver_(driver(device)) {}

  static Allocator& of(Device device, Memory memory = Memory::Device) {
    // Never destroyed: tensors in static objects may outlive any other static.
    static auto* const cpu = new Allocator(Device::cpu(), Memory::Device);
    if (device == Device::cpu()) return *cpu;
    static auto* const gpus = new std::map<std::pair<int, Memory>, Allocator>;
    static auto* const mutex = new std::mutex;
    driver(device);
    const std::lock_guard lock(*mutex);
    return gpus->try_emplace({device.index, memory}, device, memory).first->second;
  }

  std::byte* allocate(std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    if (this_thread.fails_to_allocate()) refuse(bytes);
    if (bytes > kLargest || (limit_ && stats_.allocated_bytes + bytes > *limit_)) refuse(bytes);
    std::byte* data = in_arena(bytes) ? take_from_arena(bytes) : take_from_bin(bytes);
    stats_.allocated_bytes += bytes;
    stats_.peak_allocated_bytes = std::max(stats_.peak_allocated_bytes, stats_.allocated_bytes);
    most_ever_ = std::max(most_ever_, stats_.allocated_bytes);
    unpoison(data, bytes);
    return data;
  }

  void free(std::byte* data, std::size_t bytes) noexcept {
    const std::lock_guard lock(mutex_);
    poison(data, bytes);
    if (in_arena(bytes)) {
      arena_.free(data, padded(bytes));
    } else {
      bins_[bin_of(bytes)].cached.push_back(data);  // `grow` reserved the room
    }
    stats_.allocated_bytes -= bytes;
  }

  MemoryStats stats() {
    const std::lock_guard lock(mutex_);
    MemoryStats all = stats_;
    all.reserved_bytes += arena_.touched();
    return all;
  }

  void reset_peak() {
    const std::lock_guard lock(mutex_);
    stats_.peak_allocated_bytes = stats_.allocated_bytes;
  }

  void set_limit(std::optional<std::size_t> bytes) {
    const std::lock_guard lock(mutex_);
    limit_ = bytes;
  }

  void empty_cache() {
    const std::lock_guard lock(mutex_);
    release_cached();
    arena_.trim();
  }

 private:
  struct Bin {
    std::vector<std::byte*> cached;
    std::size_t blocks = 0;
  };

  // Sizes are 64 bytes times a number with four significant bits, so at most an eighth is wasted.
  static constexpr std::size_t kLargest = std::size_t{1} << 50;
  static constexpr std::size_t kArenaBytes = std::size_t{128} << 10;
  static constexpr std::size_t kBins = 384;
  static constexpr std::size_t kSlackBytes = std::size_t{64} << 20;

  static std::size_t bin_of(std::size_t bytes) {
    const std::size_t lines = (bytes - 1) / 64;
    const std::size_t shift = lines < 16 ? 0 : std::bit_width(lines) - 4;
    return 8 * shift + (lines >> shift);
  }

  static std::size_t size_of(std::size_t bin) {
    const std::size_t shift = bin < 16 ? 0 : bin / 8 - 1;
    return 64 * ((bin - 8 * shift + 1) << shift);
  }

  bool in_arena(std::size_t bytes) const {
    return device_.type == DeviceType::Cpu && bytes >= kArenaBytes;
  }

  // The spare line keeps neighbours from competing for the same sets of the cache.
  static std::size_t padded(std::size_t bytes) { return (bytes + 127) / 64 * 64; }

  // What gaps of the wrong sizes may add to a peak. Beyond it pages are given back, and must be
  // fetched again in each step.
  static std::size_t room_for_gaps(std::size_t peak) {
    return std::max(peak / 50, std::min(peak / 10, std::size_t{16} << 20));
  }

  std::byte* take_from_arena(std::size_t bytes) {
    const std::size_t touched = arena_.touched();
    std::byte* data = arena_.allocate(padded(bytes));
    if (data == nullptr) {
      release_cached();
      arena_.trim();
      data = arena_.allocate(padded(bytes));
    }
    if (data == nullptr) refuse(bytes);
    if (arena_.touched() > touched) {
      ++stats_.system_allocations;
      const std::size_t peak = std::max(most_ever_, stats_.allocated_bytes + bytes);
      const std::size_t most = peak + room_for_gaps(peak);
      arena_.shed(most - std::min(most, stats_.reserved_bytes));
    }
    poison(data + bytes, padded(bytes) - bytes);
    return data;
  }

  std::byte* take_from_bin(std::size_t bytes) {
    std::vector<std::byte*>& cached = bins_[bin_of(bytes)].cached;
    if (cached.empty()) return grow(bin_of(bytes), bytes);
    std::byte* data = cached.back();
    cached.pop_back();
    return data;
  }

  std::byte* grow(std::size_t bin, std::size_t bytes) {
    // Shapes that keep changing would otherwise fill the cache with sizes that never come back.
    if (stats_.reserved_bytes > 2 * most_ever_ + kSlackBytes) release_cached();
    Bin& target = bins_[bin];
    if (target.cached.capacity() <= target.blocks) target.cached.reserve(2 * target.blocks + 1);
    std::byte* data = driver_.allocate(device_, memory_, size_of(bin));
    if (data == nullptr) {
      release_cached();
      data = driver_.allocate(device_, memory_, size_of(bin));
    }
    if (data == nullptr) refuse(bytes);
    ++target.blocks;
    ++stats_.system_allocations;
    stats_.reserved_bytes += size_of(bin);
    poison(data, size_of(bin));
    return data;
  }

  void release_cached() {
    for (std::size_t bin = 0; bin < kBins; ++bin) {
      for (std::byte* data : bins_[bin].cached) {
        unpoison(data, size_of(bin));
        driver_.free(device_, memory_, data);
        stats_.reserved_bytes -= size_of(bin);
        --bins_[bin].blocks;
      }
      bins_[bin].cached.clear();
    }
  }

  [[noreturn]] void refuse(std::size_t bytes) const {
    if (memory_ == Memory::Host) {
      throw OutOfMemory(
          text("out of page-locked memory on the host of {}: {} bytes were asked for with {} in "
               "use; offload to a folder, or use more hosts",
               device_, bytes, stats_.allocated_bytes));
    }
    throw OutOfMemory(text(
        "out of memory on {}: {} bytes were asked for with {} in use{}; lower the batch size "
        "or the budgets",
        device_, bytes, stats_.allocated_bytes, limit_ ? text(" and a limit of {}", *limit_) : ""));
  }

  void poison(std::byte* data, std::size_t bytes) const {
    if (device_.type == DeviceType::Cpu) ASAN_POISON_MEMORY_REGION(data, bytes);
  }
  void unpoison(std::byte* data, std::size_t bytes) const {
    if (device_.type == DeviceType::Cpu) ASAN_UNPOISON_MEMORY_REGION(data, bytes);
  }

  Device device_;
  Memory memory_;
  Driver& driver_;
  std::mutex mutex_;
  std::array<Bin, kBins> bins_;
  Arena arena_;
  MemoryStats stats_;
  std::size_t most_ever_ = 0;
  std::optional<std::size_t> limit_;
};

Buffer::Buffer(Device device, std::size_t bytes, Memory memory)
    : allocator_(&Allocator::of(device, memory)), bytes_(bytes) {
  if (bytes == 0) return;
  if (this_thread.recycler != nullptr) {
    this_thread.recycler->supply(*this);
  } else {
    data_ = allocator_->allocate(bytes);
  }
}

Buffer::~Buffer() {
  if (data_ != nullptr && this_thread.recycler != nullptr) this_thread.recycler->keep(*this);
  if (data_ != nullptr) allocator_->free(data_, bytes_);
}

void unlock_cached_memory(Device device) { Allocator::of(device, Memory::Host).empty_cache(); }

void Recycler::run(FunctionRef<void()> work) {
  const Scoped active(this_thread.recycler, this);
  work();
}

void Recycler::supply(Buffer& buffer) {
  buffer.bytes_ = std::bit_ceil(buffer.bytes_);
  const auto fits = [&](const Buffer& spare) {
    return spare.allocator_ == buffer.allocator_ && spare.bytes_ == buffer.bytes_;
  };
  const auto found = std::find_if(spare_.rbegin(), spare_.rend(), fits);
  if (found == spare_.rend()) {
    spare_.reserve(made_ + 1);
    buffer.data_ = buffer.allocator_->allocate(buffer.bytes_);
    ++made_;
    return;
  }
  found->swap(buffer);
  found->swap(spare_.back());
  spare_.pop_back();
}

void Recycler::keep(Buffer& buffer) noexcept {
  if (spare_.size() < made_ && std::has_single_bit(buffer.bytes_)) {
    spare_.emplace_back().swap(buffer);
  }
}

}  // namespace shardgrad::detail

namespace shardgrad {

MemoryStats memory_stats(Device device) { return detail::Allocator::of(device).stats(); }

std::size_t memory_capacity(Device device) { return detail::driver(device).capacity(device); }

void reset_peak_memory(Device device) { detail::Allocator::of(device).reset_peak(); }

void empty_cache(Device device) { detail::Allocator::of(device).empty_cache(); }

void set_memory_limit(std::optional<std::size_t> bytes, Device device) {
  detail::Allocator::of(device).set_limit(bytes);
}

}  // namespace shardgrad
