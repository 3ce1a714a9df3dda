// Stands in for the CUDA driver in a build without the toolkit.

#include "shardgrad/runtime/cuda/module.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {

namespace {
[[noreturn]] void fail_absent() { fail("cuda: this build of shardgrad has no CUDA back end"); }
}  // namespace

int gpu_count() { fail_absent(); }
Driver& cuda_driver() { fail_absent(); }
void* cuda::find_in_module(const char* /*name*/) { fail_absent(); }

}  // namespace shardgrad::detail
