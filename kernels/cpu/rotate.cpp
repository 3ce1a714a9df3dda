#include "shardgrad/kernels/cpu/cpu_backend.h"
#include "shardgrad/kernels/cpu/lanes.h"
#include "shardgrad/kernels/portable/rotation.h"

namespace shardgrad::detail::cpu {

void CpuBackend::rotate(Stream /*stream*/, const RotateCall& call) {
  with_one_of<BFloat16, float, double>(call.x.dtype, [&]<class T>(T) {
    parallel_for(call.rows, 2 * call.half, [&](std::int64_t begin, std::int64_t end) {
      const RotateCall own = call;  // which no store can change, so a row's places are found once
      for (std::int64_t row = begin; row < end; ++row) {
        sweep<Computed<T>>(own.half, [&](auto at) { turn_pairs<T>(own, row, at); });
      }
    });
  });
}

}  // namespace shardgrad::detail::cpu
