#pragma once

// Included ahead of each .cu file, this lets a C++ compiler read it.

#include <cuda_runtime.h>

#include <bit>
#include <cstdint>
#include <cstring>
#include <typeinfo>
#include <utility>
#include <vector>

#include "instructions.h"
#include "prices.h"

namespace mocks {

/// Enqueues a grid of the kernel at `entry`. Each thread calls `thread` with its arguments, in
/// which every word that points into the device's memory has become the host's address of it.
cudaError_t launch(const cudaLaunchConfig_t& config, const void* entry, const Work& work,
                   std::vector<std::uint64_t> arguments, void (*thread)(const void*));

template <class Kernel, class Cost>
cudaError_t launch(const cudaLaunchConfig_t* config, void (*entry)(Kernel, std::int64_t, Cost),
                   std::type_identity_t<Kernel> kernel, std::int64_t first, Cost cost) {
  struct Call {
    void (*entry)(Kernel, std::int64_t, Cost);
    Kernel kernel;
    std::int64_t first;
    Cost cost;
  };
  static_assert(std::is_trivially_copyable_v<Call> && alignof(Call) == sizeof(std::uint64_t));
  const Call call{entry, kernel, first, cost};
  std::vector<std::uint64_t> words(sizeof call / sizeof(std::uint64_t));
  std::memcpy(words.data(), &call, sizeof call);
  const Work work{typeid(Kernel).name(), cost.bytes, cost.operations};
  return launch(*config, reinterpret_cast<const void*>(entry), work, std::move(words),
                [](const void* arguments) {
                  const auto& given = *static_cast<const Call*>(arguments);
                  given.entry(given.kernel, given.first, given.cost);
                });
}

}  // namespace mocks

// NOLINTBEGIN(readability-identifier-naming)
#define cudaLaunchKernelEx mocks::launch

// Blocks run one after another.
#undef __shared__
#define __shared__ static
#undef __launch_bounds__
#define __launch_bounds__(threads)

inline uint3 threadIdx, blockIdx;
inline dim3 blockDim;

void __syncthreads();
void __syncwarp();
inline void __threadfence_system() {}

inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }

/// A product that is never fused with a sum.
inline float __fmul_rn(float a, float b) {
  const volatile float product = a * b;
  return product;
}

template <class T>
T __shfl_sync(unsigned mask, T value, int source) {
  return static_cast<T>(mocks::shuffle(mask, value, source));
}

inline unsigned atomicExch(unsigned* address, unsigned value) {
  return std::exchange(*address, value);
}
// NOLINTEND(readability-identifier-naming)
