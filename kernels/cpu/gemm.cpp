#include "shardgrad/kernels/cpu/gemm.h"

#include "shardgrad/kernels/cpu/blas.h"
#include "shardgrad/kernels/cpu/lanes.h"

namespace shardgrad::detail::cpu {
namespace {

#ifdef SHARDGRAD_HAS_OPENBLAS
constexpr bool kHasBlas = true;
#else
constexpr bool kHasBlas = false;
#endif

template <class S>
void eigen_gemm(std::int64_t m, std::int64_t n, std::int64_t k, S alpha, Matrix<S> a, Matrix<S> b,
                bool accumulate, S* c, std::int64_t c_leading) {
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

}  // namespace

Gemm::Gemm(bool small) : small_(small && kHasSmallGemm) {
  if constexpr (kHasBlas) {
    by_blas_ = !small_ && blas::suits();
    if (by_blas_) blas::enter();
  }
}

Gemm::~Gemm() {
  if constexpr (kHasBlas) {
    if (by_blas_) blas::leave();
  }
}

template <class S>
void Gemm::general(std::int64_t m, std::int64_t n, std::int64_t k, S alpha, Matrix<S> a,
                   Matrix<S> b, bool accumulate, S* c, std::int64_t c_leading) const {
  if constexpr (kHasBlas) {
    if (by_blas_) return blas::gemm(m, n, k, alpha, a, b, accumulate, c, c_leading);
  }
  eigen_gemm(m, n, k, alpha, a, b, accumulate, c, c_leading);
}

template void Gemm::general(std::int64_t, std::int64_t, std::int64_t, float, Matrix<float>,
                            Matrix<float>, bool, float*, std::int64_t) const;
template void Gemm::general(std::int64_t, std::int64_t, std::int64_t, double, Matrix<double>,
                            Matrix<double>, bool, double*, std::int64_t) const;

}  // namespace shardgrad::detail::cpu
