#include "machine.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <random>
#include <vector>

namespace mocks {
namespace {

int setting(const char* name, int fallback) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::atoi(value) : fallback;
}

// A device pointer is the host's address under a tag that no processor accepts.
constexpr std::uintptr_t kTag = std::uintptr_t{0xd7a5} << 48;
constexpr std::size_t kAlignment = 256;
constexpr std::size_t kCapacity = std::size_t{4} << 30;
// Poisoned bytes behind each block, which catch a kernel that writes past its end.
constexpr std::size_t kFenceBytes = 256;
constexpr int kPoison = 0xff;

struct Block {
  std::byte* host;
  std::size_t bytes;
  int device;
};

struct Machine {
  std::recursive_mutex mutex;
  std::map<std::uintptr_t, Block> blocks;
  std::map<int, std::size_t> used;
  std::vector<cudaStream_t> streams;
  std::mt19937 random{seed()};
  std::uint64_t enqueued = 0;
};

Machine& machine() {
  static auto* const only = new Machine;
  return *only;
}

/// The block that a pointer is in or just behind, and how far into it.
std::pair<const Block*, std::size_t> find(const void* pointer) {
  const auto address = reinterpret_cast<std::uintptr_t>(pointer);
  if ((address & kTag) != kTag) return {};
  auto found = machine().blocks.upper_bound(address);
  if (found == machine().blocks.begin()) return {};
  --found;
  const std::size_t offset = address - found->first;
  return {offset <= found->second.bytes ? &found->second : nullptr, offset};
}

/// Seeds take turns: kernels as far ahead of transfers as events allow, the reverse, and a shuffle.
bool step() {
  std::vector<cudaStream_t> order = machine().streams;
  if (seed() % 3 == 2) {
    std::shuffle(order.begin(), order.end(), machine().random);
  } else {
    std::partition(order.begin(), order.end(),
                   [](cudaStream_t stream) { return stream->urgent == (seed() % 3 == 1); });
  }
  for (cudaStream_t stream : order) {
    if (stream->tasks.empty() || !stream->tasks.front()()) continue;
    stream->tasks.pop_front();
    return true;
  }
  return false;
}

}  // namespace

std::unique_lock<std::recursive_mutex> lock_machine() { return std::unique_lock(machine().mutex); }

int device_count() {
  static const int count = setting("SHARDGRAD_MOCKS_GPUS", 4);
  return count;
}

int& current_device() {
  thread_local int current = 0;
  return current;
}

unsigned seed() {
  static const auto chosen = static_cast<unsigned>(setting("SHARDGRAD_MOCKS_SEED", 0));
  return chosen;
}

void crash(const char* reason) {
  std::fprintf(stderr, "emulated GPU: %s\n", reason);
  std::abort();
}

void* allocate(int device, std::size_t bytes) {
  std::size_t& used = machine().used[device];
  if (bytes > kCapacity - used) return nullptr;
  const std::size_t padded = (bytes + kFenceBytes + kAlignment - 1) / kAlignment * kAlignment;
  auto* host = static_cast<std::byte*>(std::aligned_alloc(kAlignment, padded));
  if (host == nullptr) return nullptr;
  std::memset(host, kPoison, padded);
  used += bytes;
  const std::uintptr_t tagged = reinterpret_cast<std::uintptr_t>(host) | kTag;
  machine().blocks[tagged] = {host, bytes, device};
  return reinterpret_cast<void*>(tagged);  // NOLINT(performance-no-int-to-ptr)
}

void release(void* pointer) {
  const auto found = machine().blocks.find(reinterpret_cast<std::uintptr_t>(pointer));
  if (found == machine().blocks.end()) crash("memory that is not live was freed");
  const Block block = found->second;
  const std::byte* fence = block.host + block.bytes;
  if (std::count(fence, fence + kFenceBytes, std::byte{kPoison}) != kFenceBytes) {
    crash("a kernel wrote past the end of an allocation");
  }
  std::memset(block.host, kPoison, block.bytes);
  std::free(block.host);
  machine().used[block.device] -= block.bytes;
  machine().blocks.erase(found);
}

int owner_of(const void* pointer) {
  const Block* block = find(pointer).first;
  return block != nullptr ? block->device : -1;
}

std::byte* resolve(const void* pointer, std::size_t bytes, int device) {
  const auto [block, offset] = find(pointer);
  if (block == nullptr || bytes > block->bytes - offset) crash("an access outside live memory");
  if (block->device != device) crash("an access to the memory of another device");
  return block->host + offset;
}

cudaStream_t make_stream(bool urgent) {
  return machine().streams.emplace_back(new CUstream_st{current_device(), urgent, {}});
}

void enqueue(cudaStream_t stream, std::function<bool()> task) {
  stream->tasks.push_back(std::move(task));
  ++machine().enqueued;
}

bool run_until(const std::function<bool()>& done) {
  while (!done()) {
    if (!step()) return false;
  }
  return true;
}

bool idle(const std::function<bool(const CUstream_st&)>& counts) {
  return std::none_of(machine().streams.begin(), machine().streams.end(), [&](cudaStream_t stream) {
    return counts(*stream) && !stream->tasks.empty();
  });
}

std::uint64_t tasks_enqueued() { return machine().enqueued; }

}  // namespace mocks
