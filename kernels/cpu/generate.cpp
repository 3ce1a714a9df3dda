#include <algorithm>

#include "shardgrad/kernels/cpu/cpu_backend.h"

namespace shardgrad::detail::cpu {

void CpuBackend::generate(Stream /*stream*/, const Recipe& recipe, std::int64_t first,
                          std::int64_t count, Span out) {
  with_number(out.dtype, [&]<class S>(S) {
    parallel_for(count, 8, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin; i < end;) {
        const Quad<S> quad = cook<S>(recipe, (first + i) / 4);
        for (std::int64_t lane = (first + i) % 4; lane < 4 && i < end; ++lane) {
          out.as<S>()[i++] = quad.at[lane];
        }
      }
    });
  });
}

}  // namespace shardgrad::detail::cpu
