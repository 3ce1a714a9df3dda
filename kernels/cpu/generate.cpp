#include "shardgrad/kernels/cpu/cpu_backend.h"
#include "shardgrad/kernels/cpu/lanes.h"
#include "shardgrad/kernels/portable/rows/row.h"

namespace shardgrad::detail::cpu {

void CpuBackend::generate(Stream /*stream*/, const Recipe& recipe, std::int64_t first,
                          std::int64_t count, Span out) {
  with_number(out.dtype, [&]<class S>(S) {
    parallel_for(count, 8, [&](std::int64_t begin, std::int64_t end) {
      cook_many(recipe, first + begin, end - begin, out.as<S>() + begin);
    });
  });
}

void CpuBackend::dropout(Stream /*stream*/, const Recipe& recipe, std::int64_t count, Span x,
                         Total y) {
  with_one_of<BFloat16, float, double>(x.dtype, [&]<class T>(T) {
    using S = Computed<T>;
    parallel_for(count, 8, [&](std::int64_t begin, std::int64_t end) {
      std::array<S, 512> factors;
      for (std::int64_t first = begin; first < end; first += std::ssize(factors)) {
        const std::int64_t length = std::min(end - first, std::ssize(factors));
        cook_many(recipe, first, length, factors.data());
        const TotalFrom<T> out(y, first);
        sweep<S>(length, [&](auto at) {
          out.add(at, at.load(x.as<T>() + first) * at.load(factors.data()));
        });
      }
    });
  });
}

}  // namespace shardgrad::detail::cpu
