#include <algorithm>

#include "shardgrad/kernels/cpu/cpu_backend.h"
#include "shardgrad/kernels/cpu/gemm.h"

namespace shardgrad::detail::cpu {

void CpuBackend::matmul(Stream /*stream*/, const MatmulCall& call) {
  constexpr std::int64_t small_side = 128;
  const Gemm gemm(call.c.span.dtype == DType::Float32 &&
                  std::max({call.m, call.n, call.k}) <= small_side);
  with_real(call.c.span.dtype, [&]<class S>(S) {
    // Threads share the batch or else, in whole bands, the longer side of the result.
    constexpr std::int64_t band = 32;
    const bool by_rows = call.m >= call.n;
    const std::int64_t side = by_rows ? call.m : call.n;
    const std::int64_t work = call.m * call.n * call.k / 16;
    const std::int64_t bands = (side + band - 1) / band;
    parallel_for(call.batch, work, [&](std::int64_t first, std::int64_t last) {
      for (std::int64_t i = first; i < last; ++i) {
        const auto matrix = [i](const Matrices& x) {
          return Matrix<S>{x.span.as<S>() + i * x.batch_stride, x.leading, x.transposed};
        };
        parallel_for(bands, work / bands, [&](std::int64_t begin, std::int64_t end) {
          const std::int64_t length = std::min(end * band, side) - begin * band;
          const std::int64_t row = by_rows ? begin * band : 0;
          const std::int64_t column = by_rows ? 0 : begin * band;
          S* c = call.c.span.as<S>() + i * call.c.batch_stride + row * call.c.leading + column;
          gemm(by_rows ? length : call.m, by_rows ? call.n : length, call.k, S(1),
               matrix(call.a).from(row, 0), matrix(call.b).from(0, column), call.accumulate, c,
               call.c.leading);
        });
      }
    });
  });
}

}  // namespace shardgrad::detail::cpu
