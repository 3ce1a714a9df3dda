#include <algorithm>
#include <vector>

#include "shardgrad/kernels/cpu/cpu_backend.h"
#include "shardgrad/kernels/cpu/gemm.h"

namespace shardgrad::detail::cpu {
namespace {

/// How many terms of each sum to add in one product. BLAS adds those of a small result one by one,
/// so where a float32 result is smaller than its sums are long, they are cut into runs.
std::int64_t run_length(const MatmulCall& call) {
  const std::int64_t results = call.m * call.n;
  const bool cut =
      call.c.span.dtype == DType::Float32 && call.k > std::max<std::int64_t>(1024, results);
  // Where BLAS adds strictly in order, 256 like terms already lose 7 bits. Longer runs are for
  // results that are large enough to repay a call.
  return cut ? std::max(std::clamp<std::int64_t>(results, 64, 256), results / 16) : call.k;
}

/// A product whose runs are added in float64.
template <class S>
void by_runs(const Gemm& gemm, std::int64_t run, std::int64_t m, std::int64_t n, std::int64_t k,
             Matrix<S> a, Matrix<S> b, bool accumulate, S* c, std::int64_t c_leading) {
  if (run == k) return gemm(m, n, k, S(1), a, b, accumulate, c, c_leading);
  std::vector<S> part(m * n);
  std::vector<double> sums(m * n);
  for (std::int64_t first = 0; first < k; first += run) {
    gemm(m, n, std::min(run, k - first), S(1), a.from(0, first), b.from(first, 0), false,
         part.data(), n);
    for (std::int64_t i = 0; i < m * n; ++i) sums[i] += part[i];
  }
  for (std::int64_t i = 0; i < m * n; ++i) {
    S& out = c[i / n * c_leading + i % n];
    out = S(accumulate ? out + sums[i] : sums[i]);
  }
}

}  // namespace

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
          by_runs(gemm, run_length(call), by_rows ? length : call.m, by_rows ? call.n : length,
                  call.k, matrix(call.a).from(row, 0), matrix(call.b).from(0, column),
                  call.accumulate, c, call.c.leading);
        });
      }
    });
  });
}

}  // namespace shardgrad::detail::cpu
