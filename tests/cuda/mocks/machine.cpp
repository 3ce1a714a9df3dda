#include "machine.h"

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <random>
#include <thread>
#include <utility>
#include <vector>

namespace mocks {

int setting(const char* name, int otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::atoi(value) : otherwise;
}

namespace {

// A device pointer is the host's address under a tag that no processor accepts.
constexpr std::uintptr_t kTag = std::uintptr_t{0xd7a5} << 48;
constexpr std::size_t kAlignment = 256;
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
  MockCounts counts;
  MockFaults faults{.spare_bytes = capacity()};
  std::vector<cudaStream_t> streams;
  std::mt19937 random{seed()};
  std::uint64_t enqueued = 0;
  std::uint64_t enqueued_at_wait = UINT64_MAX;
};

Machine& machine() {
  static auto* const only = new Machine;
  return *only;
}

[[gnu::destructor]] void print_counts() {
  if (setting("SHARDGRAD_MOCKS_REPORT", 0) == 0) return;
  std::fprintf(stderr, "emulated GPU: %" PRId64 " waits, %" PRId64 " launches\n",
               machine().counts.host_waits, machine().counts.launches);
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

std::size_t pending(int device) {
  std::size_t tasks = 0;
  for (cudaStream_t stream : machine().streams) {
    if (stream->device == device) tasks += stream->tasks.size();
  }
  return tasks;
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

std::size_t capacity() {
  return static_cast<std::size_t>(setting("SHARDGRAD_MOCKS_MIB", skips_work() ? 80 << 10 : 4 << 10))
         << 20;
}

int& current_device() {
  thread_local int current = 0;
  return current;
}

unsigned seed() {
  static const auto chosen = static_cast<unsigned>(setting("SHARDGRAD_MOCKS_SEED", 0));
  return chosen;
}

bool skips_work() {
  static const bool skips = setting("SHARDGRAD_MOCKS_IDLE", 0) != 0;
  return skips;
}

MockCounts& counts() { return machine().counts; }

MockFaults& faults() { return machine().faults; }

void note_wait() {
  if (std::exchange(machine().enqueued_at_wait, machine().enqueued) != machine().enqueued) {
    ++counts().host_waits;
  }
}

void crash(const char* reason) {
  std::fprintf(stderr, "emulated GPU: %s\n", reason);
  std::abort();
}

void* allocate(int device, std::size_t bytes) {
  if (bytes > faults().spare_bytes) return nullptr;
  const std::size_t padded = (bytes + kFenceBytes + kAlignment - 1) / kAlignment * kAlignment;
  auto* host = static_cast<std::byte*>(std::aligned_alloc(kAlignment, padded));
  if (host == nullptr) return nullptr;
  const std::size_t untouched = skips_work() ? bytes : 0;
  std::memset(host + untouched, kPoison, padded - untouched);
  faults().spare_bytes -= bytes;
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
  if (!skips_work()) std::memset(block.host, kPoison, block.bytes);
  std::free(block.host);
  faults().spare_bytes += block.bytes;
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
  const auto has_room = [&] { return pending(stream->device) < faults().queue_length; };
  if (!has_room()) ++counts().blocked_calls;
  while (!run_until(has_room)) std::this_thread::yield();
  stream->tasks.push_back(std::move(task));
  ++stream->enqueued;
  ++machine().enqueued;
}

void enqueue_work(cudaStream_t stream, const Work& work, std::function<bool()> task) {
  charge(work);
  if (stream->urgent) counts().transfer_bytes += work.bytes;
  enqueue(stream, [task = std::move(task)] {
    const bool done = skips_work() || task();
    if (done) ++counts().finished_launches;
    return done;
  });
}

bool take_workspace() {
  constexpr std::size_t kBytes = std::size_t{1} << 20;
  if (faults().spare_bytes < kBytes) return false;
  faults().spare_bytes -= kBytes;
  return true;
}

bool run_until(const std::function<bool()>& done) {
  while (!done()) {
    if (!step()) return false;
  }
  return true;
}

bool idle(int device) { return pending(device) == 0; }

std::uint64_t tasks_enqueued() { return machine().enqueued; }

}  // namespace mocks

MockCounts* mocks_counts() { return &mocks::counts(); }

MockFaults* mocks_faults() { return &mocks::faults(); }
