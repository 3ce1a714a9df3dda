#include "shardgrad/kernels/cpu/gemm.h"

#ifdef SHARDGRAD_HAS_OPENBLAS
#include <cblas.h>

#include <algorithm>
#include <limits>
#include <mutex>

#include "shardgrad/runtime/reporting/fail.h"
#else
#include "shardgrad/kernels/cpu/lanes.h"
#endif

namespace shardgrad::detail::cpu {

#ifdef SHARDGRAD_HAS_OPENBLAS

namespace {

std::mutex mutex;
int users = 0;
int host_threads = 1;

}  // namespace

void Gemm::enter() {
  const std::lock_guard lock(mutex);
  if (users++ > 0) return;
  host_threads = openblas_get_num_threads();
  if (host_threads != 1) openblas_set_num_threads(1);
}

void Gemm::leave() {
  const std::lock_guard lock(mutex);
  if (--users == 0 && host_threads != 1) openblas_set_num_threads(host_threads);
}

template <class S>
void Gemm::general(std::int64_t m, std::int64_t n, std::int64_t k, S alpha, Matrix<S> a,
                   Matrix<S> b, bool accumulate, S* c, std::int64_t c_leading) {
  const std::int64_t most = std::max({m, n, k, a.leading, b.leading, c_leading});
  if (most > std::numeric_limits<blasint>::max()) {
    fail("matmul: a size or stride of {} is more than this BLAS can count", most);
  }
  const auto call = [&](auto gemm) {
    gemm(CblasRowMajor, a.transposed ? CblasTrans : CblasNoTrans,
         b.transposed ? CblasTrans : CblasNoTrans, m, n, k, alpha, a.data, a.leading, b.data,
         b.leading, accumulate ? 1 : 0, c, c_leading);
  };
  if constexpr (std::is_same_v<S, float>) {
    call(cblas_sgemm);
  } else {
    call(cblas_dgemm);
  }
}

#else

void Gemm::enter() {}
void Gemm::leave() {}

template <class S>
void Gemm::general(std::int64_t m, std::int64_t n, std::int64_t k, S alpha, Matrix<S> a,
                   Matrix<S> b, bool accumulate, S* c, std::int64_t c_leading) {
  using Dense = Eigen::Matrix<S, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  using Stride = Eigen::OuterStride<>;
  const auto with = [](Matrix<S> x, std::int64_t rows, std::int64_t columns, auto use) {
    using Map = Eigen::Map<const Dense, 0, Stride>;
    if (x.transposed) return use(Map(x.data, columns, rows, Stride(x.leading)).transpose());
    use(Map(x.data, rows, columns, Stride(x.leading)));
  };
  Eigen::Map<Dense, 0, Stride> out(c, m, n, Stride(c_leading));
  if (!accumulate) out.setZero();
  with(a, m, k, [&](const auto& left) {
    with(b, k, n, [&](const auto& right) { out.noalias() += alpha * left * right; });
  });
}

#endif

template void Gemm::general(std::int64_t, std::int64_t, std::int64_t, float, Matrix<float>,
                            Matrix<float>, bool, float*, std::int64_t);
template void Gemm::general(std::int64_t, std::int64_t, std::int64_t, double, Matrix<double>,
                            Matrix<double>, bool, double*, std::int64_t);

}  // namespace shardgrad::detail::cpu
