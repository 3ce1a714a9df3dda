#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace mocks {

std::uint64_t shuffle(unsigned mask, std::uint64_t value, int source);

}  // namespace mocks

/// The functions of kernels/cuda/ptx.cuh, with the layouts that the PTX manual gives.
namespace ptx {

inline constexpr bool kAvailable = true;

/// It is full of NaNs when a block starts.
std::byte* shared_memory();

void mma(std::array<float, 4>& c, const std::array<std::uint32_t, 4>& a, std::uint32_t b0,
         std::uint32_t b1);

std::array<std::uint32_t, 4> ldmatrix(const void* row, bool transposed);
template <bool Transposed>
std::array<std::uint32_t, 4> ldmatrix(const void* row) {
  return ldmatrix(row, Transposed);
}

/// A copy may land at any time until its wait. So it spoils its target at once, and fills it only
/// at the wait.
void cp_async(void* to, const void* from, bool reads);
void cp_async_wait_all();

std::uint32_t cvt_bf16x2(float low, float high);
float ex2(float power);

}  // namespace ptx
