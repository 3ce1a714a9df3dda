#pragma once

#include <algorithm>
#include <bit>
#include <limits>

#include "shardgrad/kernels/cuda/backend.h"
#include "shardgrad/kernels/interface/dispatch.h"
#include "shardgrad/kernels/portable/computed.h"
#include "shardgrad/runtime/cuda/gpu.h"

/// A kernel is a struct of its operands, whose call operator does one element's or one block's
/// work, given its 64-bit index.
namespace shardgrad::detail::cuda {

inline constexpr int kWarp = 32;
inline constexpr int kUsualBlock = 256;
inline constexpr int kLargestBlock = 1024;
/// What a block can have on every GPU from sm_80 on.
inline constexpr int kMostSharedBytes = 99 << 10;

__host__ __device__ constexpr std::int64_t divide_up(std::int64_t a, std::int64_t b) {
  return (a + b - 1) / b;
}

/// The least power of two that is `wanted` or more, kept within [least, most].
constexpr int power_of_two(std::int64_t wanted, int least, int most) {
  return static_cast<int>(
      std::bit_ceil(static_cast<unsigned>(std::clamp<std::int64_t>(wanted, least, most))));
}

/// The least that a launch has to do. A GPU ignores it, and the mocks price the launch by it.
struct Cost {
  /// What it reads of the device's memory and what it writes, scratch included. A byte counts once
  /// for each of the two, since a cache serves it after that.
  std::int64_t bytes = 0;
  /// The multiplications and additions that it gives to tensor cores.
  std::int64_t operations = 0;
};

/// The bytes of `count` elements in each of these arrays that is present.
inline std::int64_t bytes_of(std::int64_t count, std::initializer_list<Span> arrays) {
  std::int64_t bytes = 0;
  for (const Span& array : arrays) {
    if (array.data != nullptr) bytes += count * std::int64_t(element_size(array.dtype));
  }
  return bytes;
}

template <class T>
constexpr std::int64_t bytes_of(std::int64_t count) {
  return count * std::int64_t{sizeof(T)};
}

/// The largest block of a kernel. One that needs over 64 registers a thread names a smaller one.
template <class Kernel>
inline constexpr int kMostThreadsOf = kLargestBlock;
template <class Kernel>
requires(Kernel::kMostThreads >
         0) inline constexpr int kMostThreadsOf<Kernel> = Kernel::kMostThreads;

/// The bytes that a kernel wants at `ptx::shared_memory()`.
template <class Kernel>
constexpr int shared_bytes_of() {
  if constexpr (requires { Kernel::kSharedBytes; }) {
    return Kernel::kSharedBytes;
  } else {
    return 0;
  }
}

template <class Kernel>
__global__ void __launch_bounds__(kMostThreadsOf<Kernel>)
    run_block(const __grid_constant__ Kernel kernel, std::int64_t first, Cost /*cost*/) {
  kernel(first + blockIdx.x);
}

/// Calls `kernel(b)` for each b below `blocks` on `threads` threads, a multiple of the warp.
template <class Kernel>
void launch_blocks(Stream stream, std::int64_t blocks, int threads, Cost cost,
                   const Kernel& kernel) {
  constexpr std::int64_t kLargestGrid = std::numeric_limits<int>::max();
  Gpu& gpu = Gpu::of(stream.device);
  cudaLaunchConfig_t config{};
  config.blockDim = dim3(threads);
  config.stream = stream.beside ? gpu.transfers() : gpu.compute();
  if constexpr (constexpr int kBytes = shared_bytes_of<Kernel>(); kBytes != 0) {
    static_assert(kBytes <= kMostSharedBytes);
    config.dynamicSmemBytes = kBytes;
    const DeviceGuard guard(stream.device);
    auto* const entry = &run_block<Kernel>;
    check(cudaFuncSetAttribute(reinterpret_cast<const void*>(entry),
                               cudaFuncAttributeMaxDynamicSharedMemorySize, kBytes),
          "reserve a kernel's shared memory");
  }
  for (std::int64_t first = 0; first < blocks; first += kLargestGrid) {
    config.gridDim = dim3(static_cast<unsigned>(std::min(blocks - first, kLargestGrid)));
    gpu.enqueue("launch a kernel", [&] {
      return cudaLaunchKernelEx(&config, run_block<Kernel>, kernel, first, cost);
    });
    cost = {};
  }
}

template <class Kernel>
struct Elements {
  Kernel kernel;
  std::int64_t count;

  __device__ void operator()(std::int64_t block) const {
    const std::int64_t i = block * blockDim.x + threadIdx.x;
    if (i < count) kernel(i);
  }
};

/// Calls `kernel(i)` for each i below `count`, with neighbouring indices on neighbouring threads.
template <class Kernel>
void launch(Stream stream, std::int64_t count, Cost cost, const Kernel& kernel) {
  const int threads = power_of_two(count, kWarp, kUsualBlock);
  launch_blocks(stream, divide_up(count, threads), threads, cost, Elements<Kernel>{kernel, count});
}

/// The type of a sum that grows one term at a time, and its error with it.
template <class T>
using Running = std::conditional_t<std::is_integral_v<T>, T, double>;

template <class T>
__device__ Computed<T> widen(T value) {
  return convert<Computed<T>>(value);
}

/// As `with_real`, and for bfloat16 too.
template <class Body>
void with_floating(DType dtype, Body body) {
  with_one_of<BFloat16, float, double>(dtype, body);
}

/// As `with_number`, and for bfloat16 too.
template <class Body>
void with_numeric(DType dtype, Body body) {
  with_one_of<BFloat16, float, double, std::int64_t>(dtype, body);
}

/// Checks an index inside a kernel, which then skips what a bad one names.
struct Bounds {
  IndexFault* fault;
  const char* op;
  std::int64_t length;

  Bounds(Stream stream, const char* blamed, std::int64_t size)
      : fault(Gpu::of(stream.device).fault()), op(blamed), length(size) {}

  __device__ bool admit(std::int64_t index) const {
    if (index >= 0 && index < length) return true;
    if (atomicExch(&fault->claimed, 1U) == 0) {
      fault->index = index;
      fault->length = length;
      __threadfence_system();
      fault->op = op;
    }
    return false;
  }
};

}  // namespace shardgrad::detail::cuda
