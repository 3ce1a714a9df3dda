// Stands in for the CUDA kernels in a build without the toolkit.

#include "shardgrad/kernels/interface/backend.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {

Backend& cuda_backend() { fail("cuda: this build of shardgrad has no CUDA back end"); }

}  // namespace shardgrad::detail
