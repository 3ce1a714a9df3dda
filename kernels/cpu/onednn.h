#pragma once

#include "shardgrad/kernels/cpu/gemm.h"

/// oneDNN, whose kernels use a processor's bfloat16 instructions: AVX-512's, or AMX.
namespace shardgrad::detail::cpu::onednn {

/// Whether the build has it, and the processor those instructions.
bool suits();

/// Computes a product on the calling thread, unless it has no fast kernel for it. It takes float32
/// too, so that any processor can test how the operands are described.
template <class T>
bool gemm(const Product<T>& x);

}  // namespace shardgrad::detail::cpu::onednn
