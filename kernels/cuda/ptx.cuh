#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

/// The instructions that C++ cannot spell, all of which sm_80 has. For any compiler but nvcc, the
/// mocks supply these functions.
#ifdef __CUDACC__
namespace ptx {

/// Whether every GPU that this is compiled for has them.
inline constexpr bool kAvailable = std::array{__CUDA_ARCH_LIST__}[0] >= 800;

/// The block's dynamic shared memory.
__device__ __forceinline__ std::byte* shared_memory() {
  extern __shared__ uint4 words[];
  return reinterpret_cast<std::byte*>(words);
}

__device__ __forceinline__ std::uint32_t shared_address(const void* pointer) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(pointer));
}

/// c += a b, by a whole warp, for bfloat16 a of 16 × 16 and b of 16 × 8.
__device__ __forceinline__ void mma(std::array<float, 4>& c, const std::array<std::uint32_t, 4>& a,
                                    std::uint32_t b0, std::uint32_t b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

/// Loads four matrices of 8 × 8 from shared memory, by a whole warp. Lane 8 i + j names row j of
/// matrix i. Lane 4 j + k gets elements 2 k and 2 k + 1 of each one's row j, or of its column j.
template <bool Transposed>
__device__ __forceinline__ std::array<std::uint32_t, 4> ldmatrix(const void* row) {
  std::array<std::uint32_t, 4> r;
  if constexpr (Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(shared_address(row))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(shared_address(row))
                 : "memory");
  }
  return r;
}

/// Starts to fill 16 aligned bytes of shared memory: from global memory if `reads`, or with zeros.
__device__ __forceinline__ void cp_async(void* to, const void* from, bool reads) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(shared_address(to)), "l"(__cvta_generic_to_global(from)), "r"(reads ? 16 : 0)
               : "memory");
}

/// Waits for this thread's copies. Other threads may read them after the next barrier.
__device__ __forceinline__ void cp_async_wait_all() {
  asm volatile("cp.async.wait_all;" ::: "memory");
}

/// Two numbers rounded to bfloat16, in one word.
__device__ __forceinline__ std::uint32_t cvt_bf16x2(float low, float high) {
  std::uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

/// 2 to a power, within about two roundings, and 0 where that would be subnormal.
__device__ __forceinline__ float ex2(float power) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(power));
  return result;
}

}  // namespace ptx
#endif
