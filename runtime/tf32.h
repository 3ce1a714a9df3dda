#pragma once

namespace shardgrad {

/// Whether a GPU may multiply float32 matrices in TF32: false unless it was set.
bool allow_tf32();

/// Lets GPUs round the factors of float32 matmuls to 10 mantissa bits, which is much faster.
void set_allow_tf32(bool allowed);

}  // namespace shardgrad
