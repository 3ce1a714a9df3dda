#include "shardgrad/kernels/cpu/cpu_backend.h"

namespace shardgrad::detail::cpu {

void CpuBackend::generate(Stream /*stream*/, const Recipe& recipe, std::int64_t first,
                          std::int64_t count, Span out) {
  with_number(out.dtype, [&]<class S>(S) {
    parallel_for(count, 8, [&](std::int64_t begin, std::int64_t end) {
      cook_run(recipe, first + begin, end - begin, out.as<S>() + begin);
    });
  });
}

}  // namespace shardgrad::detail::cpu
