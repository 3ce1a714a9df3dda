// Stands in for the CUDA driver in a build without the toolkit.

#include "shardgrad/runtime/devices/driver.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {

Driver& cuda_driver() { fail("cuda: this build of shardgrad has no CUDA back end"); }

}  // namespace shardgrad::detail
