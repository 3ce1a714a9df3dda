#pragma once

#include "shardgrad/kernels/cuda/block.cuh"
#include "shardgrad/kernels/cuda/ptx.cuh"

/// A *slab* is 16 rows of floats in the registers of a warp, laid out as tensor cores want them.
/// Each four lanes in a row, a *quad*, share two of the rows.
namespace shardgrad::detail::cuda {

inline constexpr int kSlabRows = 16;

/// The distance between rows in shared memory. The padding puts eight rows in different banks.
template <int Width>
inline constexpr int kPitch = Width + 8;

/// A number for each of a lane's two rows.
using PerRow = std::array<float, 2>;

__device__ __forceinline__ int lane_index() { return static_cast<int>(threadIdx.x % kWarp); }
/// Where a lane's row r lies in the slab.
__device__ __forceinline__ int slab_row(int r) { return 8 * r + lane_index() / 4; }
/// The same for its column c. It has two neighbours in every eight.
__device__ __forceinline__ int slab_column(int c) {
  return c / 2 * 8 + lane_index() % 4 * 2 + c % 2;
}

/// Combines the parts that a quad has of its rows. All four lanes get the same bits.
template <class Combine>
__device__ __forceinline__ PerRow reduce_quad(PerRow parts, Combine combine) {
#pragma unroll
  for (int distance = 1; distance < 4; distance *= 2) {
    const PerRow others = shuffle(parts, lane_index() ^ distance);
    parts = {combine(parts[0], others[0]), combine(parts[1], others[1])};
  }
  return parts;
}

template <int Columns>
struct Slab {
  static_assert(Columns % 16 == 0);
  std::array<std::array<float, 4>, Columns / 8> fragments{};

  /// The element in a lane's row r and column c. Both must be known to the compiler.
  __device__ __forceinline__ float& operator()(int r, int c) {
    return fragments[c / 2][2 * r + c % 2];
  }

  /// Calls `body(r, c)` for each element that a lane has.
  template <class Body>
  static __device__ __forceinline__ void each(Body body) {
#pragma unroll
    for (int c = 0; c < Columns / 4; ++c) {
      body(0, c);
      body(1, c);
    }
  }

  __device__ __forceinline__ void scale(PerRow factors) {
    each([&](int r, int c) { (*this)(r, c) *= factors[r]; });
  }

  /// Adds a bᵀ, for a of [16, Width] and b of [Columns, Width] in shared memory.
  template <int Width>
  __device__ __forceinline__ void add_dots(const BFloat16* a, const BFloat16* b) {
    const int lane = lane_index();
    a += lane % 16 * kPitch<Width> + lane / 16 * 8;
    b += (lane / 16 * 8 + lane % 8) * kPitch<Width> + lane / 8 % 2 * 8;
#pragma unroll
    for (int k = 0; k < Width; k += 16) {
      const auto left = ptx::ldmatrix<false>(a + k);
#pragma unroll
      for (int n = 0; n < Columns; n += 16) {
        add_square(n, left, ptx::ldmatrix<false>(b + n * kPitch<Width> + k));
      }
    }
  }

  /// Adds weights b, for b of [Count, Columns] in shared memory. The weights are rounded to
  /// bfloat16, and never leave the registers.
  template <int Count>
  __device__ __forceinline__ void add_mix(const Slab<Count>& weights, const BFloat16* b) {
    b += lane_index() % 16 * kPitch<Columns> + lane_index() / 16 * 8;
#pragma unroll
    for (int k = 0; k < Count; k += 16) {
      const auto left =
          each_lane<4>([&](int i) { return weights.rounded_pair(i % 2, k / 8 + i / 2); });
#pragma unroll
      for (int n = 0; n < Columns; n += 16) {
        add_square(n, left, ptx::ldmatrix<true>(b + k * kPitch<Columns> + n));
      }
    }
  }

  /// Adds a lane's part of each row's sum, of the elements as `add_mix` rounds them.
  __device__ __forceinline__ void add_rounded_to(PerRow& sums) const {
    each([&](int r, int c) {
      const std::uint32_t pair = rounded_pair(r, c / 2);
      sums[r] += __uint_as_float(c % 2 == 0 ? pair << 16 : pair & 0xffff0000U);
    });
  }

  __device__ __forceinline__ std::uint32_t rounded_pair(int r, int fragment) const {
    return ptx::cvt_bf16x2(fragments[fragment][2 * r], fragments[fragment][2 * r + 1]);
  }

 private:
  /// Adds a product of two matrices of 16 × 16 to the columns from `first` on.
  __device__ __forceinline__ void add_square(int first, const std::array<std::uint32_t, 4>& a,
                                             const std::array<std::uint32_t, 4>& b) {
    ptx::mma(fragments[first / 8], a, b[0], b[1]);
    ptx::mma(fragments[first / 8 + 1], a, b[2], b[3]);
  }
};

}  // namespace shardgrad::detail::cuda
