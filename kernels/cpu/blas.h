#pragma once

#include "shardgrad/kernels/cpu/gemm.h"

/// OpenBLAS, in a build that has it. Which of its own builds a process gets is known only when it
/// runs.
namespace shardgrad::detail::cpu::blas {

/// Whether it is safe to call from any thread, and not slower than Eigen for want of its kernels
/// for this processor. Warns if neither of them has such kernels.
bool suits();

/// Between these calls, which may nest and overlap, `gemm` uses the calling thread alone.
/// Afterwards the thread count is again what the host had set.
void enter();
void leave();

/// What `Gemm` does.
template <class S>
void gemm(std::int64_t m, std::int64_t n, std::int64_t k, S alpha, Matrix<S> a, Matrix<S> b,
          bool accumulate, S* c, std::int64_t c_leading);

}  // namespace shardgrad::detail::cpu::blas
