// One row times a matrix, which takes as long as reading the matrix does. A core reads memory
// fastest in several streams at once, so these loops take rows from parts that lie far apart.

#include <algorithm>
#include <array>
#include <vector>

#include "shardgrad/kernels/cpu/gemm.h"
#include "shardgrad/kernels/cpu/lanes.h"

namespace shardgrad::detail::cpu {
namespace {

constexpr std::int64_t kStreams = 8;

/// Calls `work(rows)` with arrays of row numbers that together make [0, count).
template <class F>
void in_streams(std::int64_t count, F work) {
  const std::int64_t part = count / kStreams;
  for (std::int64_t i = 0; i < part; ++i) {
    std::array<std::int64_t, kStreams> rows;
    for (std::int64_t stream = 0; stream < kStreams; ++stream) rows[stream] = stream * part + i;
    work(rows);
  }
  for (std::int64_t i = part * kStreams; i < count; ++i) work(std::array{i});
}

/// For a transposed b, each result is a product with one stored row.
template <class T>
void add_dot_products(const Product<T>& x, const float* a) {
  in_streams(x.n, [&]<std::size_t N>(const std::array<std::int64_t, N>& rows) {
    std::array<Floats, N> sums{};
    sweep<float>(
        x.k, [&](auto at) __attribute__((always_inline)) {
          const Floats factors = at.load(a);
#pragma GCC unroll 8
          for (std::size_t i = 0; i < N; ++i) {
            sums[i] += factors * at.load(x.b.data + rows[i] * x.b.leading);
          }
        });
    for (std::size_t i = 0; i < N; ++i) x.c[rows[i]] += total(sums[i]);
  });
}

/// Otherwise the result is a sum of the rows.
template <class T>
void add_rows(const Product<T>& x, const float* a) {
  in_streams(x.k, [&]<std::size_t N>(const std::array<std::int64_t, N>& rows) {
    std::array<float, N> factors;
    for (std::size_t i = 0; i < N; ++i) factors[i] = a[rows[i]];
    sweep<float>(
        x.n, [ =, b = x.b, c = x.c ](auto at) __attribute__((always_inline)) {
          Floats sum{};
#pragma GCC unroll 8
          for (std::size_t i = 0; i < N; ++i) {
            sum += factors[i] * at.load(b.data + rows[i] * b.leading);
          }
          at.store(c, at.load(c) + sum);
        });
  });
}

}  // namespace

template <class T>
void row_gemm(const Product<T>& x) {
  std::vector<float> a(x.k);
  for (std::int64_t p = 0; p < x.k; ++p) a[p] = x.alpha * convert<float>(*x.a.from(0, p).data);
  if (!x.accumulate) std::fill_n(x.c, x.n, 0.0F);
  x.b.transposed ? add_dot_products(x, a.data()) : add_rows(x, a.data());
}

template void row_gemm(const Product<float>&);
template void row_gemm(const Product<BFloat16>&);

}  // namespace shardgrad::detail::cpu
