#include <algorithm>
#include <vector>

#include "shardgrad/kernels/cpu/cpu_backend.h"
#include "shardgrad/kernels/cpu/gemm.h"

namespace shardgrad::detail::cpu {
namespace {

Gemm::Size size_of(const MatmulCall& call) {
  constexpr std::int64_t small_side = 128;
  if (call.m == 1) return Gemm::Size::Row;
  if (call.n == 1 && call.c.leading == 1) return Gemm::Size::Column;
  return std::max({call.m, call.n, call.k}) <= small_side ? Gemm::Size::Small : Gemm::Size::Large;
}

/// How many terms of each sum to add in one product. BLAS adds those of a small result one by one,
/// so where a float32 result is smaller than its sums are long, they are cut into runs.
std::int64_t run_length(const MatmulCall& call) {
  const std::int64_t results = call.m * call.n;
  // A vector's sums are each made of several shorter ones already.
  const std::int64_t longest = Gemm::is_vector(size_of(call)) ? 4096 : 1024;
  const bool cut = call.c.span.dtype == DType::Float32 && call.k > std::max(longest, results);
  // Where BLAS adds strictly in order, 256 like terms already lose 7 bits. Longer runs are for
  // results that are large enough to repay a call.
  const std::int64_t run = std::max(std::clamp<std::int64_t>(results, 64, 256), results / 16);
  return cut ? run * (longest / 1024) : call.k;
}

/// A product whose runs are added in float64.
template <class T>
void by_runs(const Gemm& gemm, std::int64_t run, const Product<T>& x) {
  if (run >= x.k) return gemm(x);
  using S = typename Product<T>::Result;
  std::vector<S> part(x.m * x.n);
  std::vector<double> sums(part.size());
  for (std::int64_t first = 0; first < x.k; first += run) {
    gemm(Product<T>{x.m, x.n, std::min(run, x.k - first), x.alpha, x.a.from(0, first),
                    x.b.from(first, 0), false, part.data(), x.n});
    for (std::size_t i = 0; i < part.size(); ++i) sums[i] += part[i];
  }
  for (std::int64_t row = 0; row < x.m; ++row) {
    S* out = x.c + row * x.c_leading;
    const double* sum = sums.data() + row * x.n;
    for (std::int64_t i = 0; i < x.n; ++i) out[i] = S(x.accumulate ? out[i] + sum[i] : sum[i]);
  }
}

}  // namespace

const Traits& CpuBackend::traits() const {
  static const Traits own{.takes_bfloat16 = false,
                          .multiplies_bfloat16 = Gemm::takes_bfloat16(),
                          .has_affine = false,
                          .batches = false,
                          .recomputes_elementwise = true,
                          .threaded = true,
                          .row_alignment = 1,
                          .tile_elements = 1 << 17,
                          .rule_elements = 1 << 15,
                          .product_block_bytes = 64 << 20};
  return own;
}

void CpuBackend::matmul(Stream /*stream*/, const MatmulCall& call) {
  const Gemm gemm(call.a.span.dtype, size_of(call));
  with_one_of<BFloat16, float, double>(call.a.span.dtype, [&]<class T>(T) {
    // Threads share the batch or else, in whole bands, the longer side of the result. The last
    // band takes what is left over, since a narrower one might go to another kernel.
    constexpr std::int64_t band = 32;
    const bool by_rows = call.m >= call.n;
    const std::int64_t side = by_rows ? call.m : call.n;
    const std::int64_t work = call.m * call.n * call.k / 16;
    const std::int64_t bands = std::max<std::int64_t>(side / band, 1);
    parallel_for(call.batch, work, [&](std::int64_t first, std::int64_t last) {
      for (std::int64_t i = first; i < last; ++i) {
        const auto matrix = [i](const Matrices& x) {
          return Matrix<T>{x.span.as<T>() + i * x.batch_stride, x.leading, x.transposed};
        };
        auto* c = call.c.span.as<typename Product<T>::Result>() + i * call.c.batch_stride;
        parallel_for(bands, work / bands, [&](std::int64_t begin, std::int64_t end) {
          const std::int64_t length = (end == bands ? side : end * band) - begin * band;
          const std::int64_t row = by_rows ? begin * band : 0;
          const std::int64_t column = by_rows ? 0 : begin * band;
          by_runs<T>(gemm, run_length(call),
                     {by_rows ? length : call.m, by_rows ? call.n : length, call.k, 1,
                      matrix(call.a).from(row, 0), matrix(call.b).from(0, column), call.accumulate,
                      c + row * call.c.leading + column, call.c.leading});
        });
      }
    });
  });
}

}  // namespace shardgrad::detail::cpu
