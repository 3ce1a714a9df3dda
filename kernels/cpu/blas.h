#pragma once

#include "shardgrad/kernels/cpu/gemm.h"

/// OpenBLAS, in a build that has it. Which of its own builds a process gets is known only when it
/// runs.
namespace shardgrad::detail::cpu::blas {

/// Whether it is safe to call from any thread, and not slow for want of its kernels for this
/// processor. Warns if the library has no such kernels either.
bool suits();

/// Between these calls, which may nest and overlap, `gemm` uses the calling thread alone.
/// Afterwards the thread count is again what the host had set.
void enter();
void leave();

template <class S>
void gemm(const Product<S>& x);

}  // namespace shardgrad::detail::cpu::blas
