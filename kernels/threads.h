#pragma once

namespace shardgrad {

/// Sets how many threads this process's CPU kernels may use. It starts at 1, and is independent
/// of the host's own BLAS and OpenMP settings.
void set_num_threads(int threads);

/// How many threads CPU kernels may use.
int num_threads();

}  // namespace shardgrad
