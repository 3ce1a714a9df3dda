// Runs a kernel's threads as fibers. A warp runs alone as far as the next __syncthreads, so one
// that is missing lets it read what the others have not written, or overwrite what they need.

// The checked longjmp refuses to move between stacks, and swapcontext costs a system call.
#undef _FORTIFY_SOURCE

#include "grid.h"

#include <ucontext.h>

#include <algorithm>
#include <array>
#include <csetjmp>
#include <map>
#include <memory>

#include "dialect.h"
#include "machine.h"

namespace mocks {
namespace {

constexpr unsigned kLargestBlock = 1024;
/// A block's shared memory unless its kernel asks for more, and the most that sm_86 then gives.
constexpr std::size_t kUsualSharedBytes = 48 << 10;
constexpr std::size_t kMostSharedBytes = 99 << 10;

enum class State { New, AtInstruction, AtBarrier, Done };

struct Fiber {
  std::jmp_buf resume;
  std::array<char, std::size_t{64} << 10> stack;
};

struct Thread {
  State state = State::New;
  Fiber* fiber = nullptr;
};

std::jmp_buf scheduler;
std::array<Thread, kLargestBlock> threads;
std::array<std::vector<PendingCopy>, kLargestBlock> copies;
std::array<Fiber*, kLargestBlock> spare_fibers;
std::size_t spares = 0;
void (*body)(const void*) = nullptr;
const void* body_arguments = nullptr;

alignas(16) std::array<std::byte, kMostSharedBytes> shared_bytes;
std::size_t shared_size = 0;

/// The instruction that the running warp's lanes are joining, and how many have.
WarpInstruction instruction = nullptr;
std::array<void*, kWarp> lane_operands;
unsigned joined = 0;

/// The shared memory that kernels have asked for, on each device.
std::map<std::pair<int, const void*>, std::size_t>& shared_limits() {
  static auto* const limits = new std::map<std::pair<int, const void*>, std::size_t>;
  return *limits;
}

[[gnu::noinline]] void pause(State state) {
  Thread& self = threads[threadIdx.x];
  self.state = state;
  if (_setjmp(self.fiber->resume) == 0) _longjmp(scheduler, 1);
}

void serve() {
  for (;;) {
    body(body_arguments);
    if (!pending_copies().empty()) crash("a thread ended without waiting for its cp.async");
    // Most threads never pause, so the next lane starts on this fiber and saves two switches.
    const unsigned next = threadIdx.x + 1;
    if (next % kWarp != 0 && threads[next].state == State::New) {
      threads[next].fiber = std::exchange(threads[threadIdx.x].fiber, nullptr);
      threads[threadIdx.x].state = State::Done;
      threadIdx.x = next;
    } else {
      pause(State::Done);
    }
  }
}

[[noreturn]] void start(Fiber& fiber) {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {fiber.stack.data(), 0, fiber.stack.size()};
  makecontext(&context, serve, 0);
  setcontext(&context);
  crash("a fiber did not start");
}

[[gnu::noinline]] void switch_to(Thread& thread) {
  if (_setjmp(scheduler) != 0) return;
  if (thread.fiber == nullptr && spares == 0) start(*(thread.fiber = new Fiber));
  if (thread.fiber == nullptr) thread.fiber = spare_fibers[--spares];
  _longjmp(thread.fiber->resume, 1);
}

/// Runs a warp until each lane has ended or is at a barrier.
void run_warp(unsigned first) {
  do {
    joined = 0;
    for (unsigned i = first; i < first + kWarp; ++i) {
      if (threads[i].state == State::Done) continue;
      threadIdx = {i, 0, 0};
      switch_to(threads[i]);
      i = threadIdx.x;  // the fiber may have gone on to later lanes
      Thread& thread = threads[i];
      if (thread.state == State::Done) {
        spare_fibers[spares++] = std::exchange(thread.fiber, nullptr);
      }
    }
    if (joined % kWarp != 0) crash("only some lanes of a warp reached one of its instructions");
    if (joined != 0) instruction(lane_operands);
  } while (joined != 0);
}

void run_block(bool backwards) {
  const unsigned size = blockDim.x;
  std::fill_n(threads.begin(), size, Thread{});
  std::fill_n(shared_bytes.begin(), shared_size, std::byte{0xff});
  for (unsigned waiting = size; waiting > 0;) {
    if (waiting != size) crash("only some threads of a block reached a __syncthreads");
    for (unsigned first = 0; first < size; first += kWarp) {
      run_warp(backwards ? size - kWarp - first : first);
    }
    waiting = std::count_if(threads.begin(), threads.begin() + size,
                            [](const Thread& thread) { return thread.state == State::AtBarrier; });
  }
}

/// The back end launches rows of whole warps, and these mocks run nothing else.
bool is_valid(const cudaLaunchConfig_t& config) {
  const dim3 grid = config.gridDim;
  const dim3 block = config.blockDim;
  return grid.x >= 1 && grid.x <= 0x7fffffffU && grid.y == 1 && grid.z == 1 && block.x >= 1 &&
         block.x <= kLargestBlock && block.x % kWarp == 0 && block.y == 1 && block.z == 1;
}

}  // namespace

cudaError_t launch(const cudaLaunchConfig_t& config, const void* entry, const Work& work,
                   std::vector<std::uint64_t> arguments, void (*thread)(const void*)) {
  constexpr std::size_t kMostArgumentBytes = 4096;
  const auto lock = lock_machine();
  if (!is_valid(config) || std::span(arguments).size_bytes() > kMostArgumentBytes) {
    return cudaErrorInvalidConfiguration;
  }
  if (config.stream->device != current_device()) return cudaErrorInvalidResourceHandle;
  if (faults().devices_too_old) return cudaErrorNoKernelImageForDevice;
  const auto limit = shared_limits().find({current_device(), entry});
  if (config.dynamicSmemBytes >
      (limit != shared_limits().end() ? limit->second : kUsualSharedBytes)) {
    return cudaErrorInvalidValue;
  }
  enqueue_work(config.stream, work, [=, words = std::move(arguments)]() mutable {
    // Any other pointer keeps its tag, and faults if the kernel follows it.
    for (std::uint64_t& word : words) {
      const auto* pointer = reinterpret_cast<const void*>(word);  // NOLINT(performance-*)
      if (owner_of(pointer) != config.stream->device) continue;
      word = reinterpret_cast<std::uintptr_t>(resolve(pointer, 0, config.stream->device));
    }
    body = thread;
    body_arguments = words.data();
    blockDim = config.blockDim;
    shared_size = config.dynamicSmemBytes;
    const unsigned blocks = config.gridDim.x;
    for (unsigned i = 0; i < blocks; ++i) {
      blockIdx = {seed() % 2 == 0 ? i : blocks - 1 - i, 0, 0};
      run_block((seed() + i) % 2 == 1);
    }
    return true;
  });
  return cudaSuccess;
}

void join_warp(WarpInstruction wanted, void* operands) {
  if (joined++ > 0 && wanted != instruction) {
    crash("the lanes of a warp reached different instructions");
  }
  instruction = wanted;
  lane_operands[threadIdx.x % kWarp] = operands;
  pause(State::AtInstruction);
}

std::span<std::byte> block_memory() { return {shared_bytes.data(), shared_size}; }

std::vector<PendingCopy>& pending_copies() { return copies[threadIdx.x]; }

}  // namespace mocks

// NOLINTBEGIN(readability-identifier-naming)
void __syncthreads() { mocks::pause(mocks::State::AtBarrier); }

void __syncwarp() {
  mocks::join_warp([](const std::array<void*, mocks::kWarp>&) {}, nullptr);
}

extern "C" cudaError_t cudaFuncSetAttribute(const void* func, cudaFuncAttribute attr, int value) {
  using namespace mocks;
  const auto lock = lock_machine();
  const auto bytes = static_cast<std::size_t>(value);
  if (attr != cudaFuncAttributeMaxDynamicSharedMemorySize || bytes > kMostSharedBytes) {
    return cudaErrorInvalidValue;
  }
  shared_limits()[{current_device(), func}] = bytes;
  return cudaSuccess;
}
// NOLINTEND(readability-identifier-naming)
