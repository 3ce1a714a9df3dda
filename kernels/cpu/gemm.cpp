#include "shardgrad/kernels/cpu/gemm.h"

#include "shardgrad/kernels/cpu/blas.h"
#include "shardgrad/kernels/cpu/lanes.h"
#include "shardgrad/kernels/cpu/onednn.h"
// lanes.h silences warnings that Eigen would give.
#include <shardgrad_eigen/Eigen/Core>

namespace shardgrad::detail::cpu {
namespace {

#ifdef SHARDGRAD_HAS_OPENBLAS
constexpr bool kHasBlas = true;
#else
constexpr bool kHasBlas = false;
#endif

/// With narrower vectors than AVX2's, OpenBLAS probably has wider ones.
constexpr bool kWide = kLanes<float> >= 8;

/// With AVX2 or AVX-512 ours keep up at every size.
[[maybe_unused]] bool prefers_own_kernel(DType dtype, Gemm::Size size) {
  if (dtype != DType::Float32) return dtype == DType::BFloat16;
  return kWide || Gemm::is_vector(size);
}

void eigen_gemm(const Product<double>& x) {
  using Dense = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  using Stride = Eigen::OuterStride<>;
  const auto with = [](Matrix<double> y, std::int64_t rows, std::int64_t columns, auto use) {
    using Map = Eigen::Map<const Dense, 0, Stride>;
    if (y.transposed) return use(Map(y.data, columns, rows, Stride(y.leading)).transpose());
    use(Map(y.data, rows, columns, Stride(y.leading)));
  };
  Eigen::Map<Dense, 0, Stride> out(x.c, x.m, x.n, Stride(x.c_leading));
  if (!x.accumulate) out.setZero();
  with(x.a, x.m, x.k, [&](const auto& left) {
    with(x.b, x.k, x.n, [&](const auto& right) { out.noalias() += x.alpha * left * right; });
  });
}

}  // namespace

bool Gemm::takes_bfloat16() { return kWide || onednn::suits(); }

Gemm::Gemm(DType dtype, Size size) : size_(size) {
  if constexpr (kHasBlas) {
    by_blas_ = !prefers_own_kernel(dtype, size) && blas::suits();
    if (by_blas_) blas::enter();
  }
}

Gemm::~Gemm() {
  if constexpr (kHasBlas) {
    if (by_blas_) blas::leave();
  }
}

template <class T>
void Gemm::by_own_kernel(const Product<T>& x) const {
  if (size_ == Size::Column) {
    return row_gemm<T>({1, x.m, x.k, x.alpha, x.b.t(), x.a.t(), x.accumulate, x.c, x.m});
  }
  if (size_ == Size::Row && x.m == 1) return row_gemm(x);
  packed_gemm(x);
}

void Gemm::operator()(const Product<BFloat16>& x) const {
  if (size_ == Size::Large && onednn::suits() && onednn::gemm(x)) return;
  by_own_kernel(x);
}

void Gemm::operator()(const Product<float>& x) const {
  if constexpr (kHasBlas) {
    if (by_blas_) return blas::gemm(x);
  }
  by_own_kernel(x);
}

void Gemm::operator()(const Product<double>& x) const {
  if constexpr (kHasBlas) {
    if (by_blas_) return blas::gemm(x);
  }
  eigen_gemm(x);
}

}  // namespace shardgrad::detail::cpu
