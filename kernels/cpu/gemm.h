#pragma once

#include <cstdint>

#include "shardgrad/runtime/scoped.h"

namespace shardgrad::detail::cpu {

/// A row-major matrix, stored as it is or transposed.
template <class S>
struct Matrix {
  const S* data;
  std::int64_t leading;
  bool transposed = false;

  Matrix t() const { return {data, leading, !transposed}; }
  Matrix from(std::int64_t row, std::int64_t column) const {
    return {data + (transposed ? column * leading + row : row * leading + column), leading,
            transposed};
  }
};

/// Whether `small_gemm` pays on the processor that the kernels were built for.
extern const bool kHasSmallGemm;

/// What `Gemm` does, without BLAS.
void small_gemm(std::int64_t m, std::int64_t n, std::int64_t k, float alpha, Matrix<float> a,
                Matrix<float> b, bool accumulate, float* c, std::int64_t c_leading);

/// Multiplies matrices on the calling thread: with OpenBLAS where that suits, and else with Eigen.
class Gemm : Immovable {
 public:
  /// `small` says that the float32 matrices fit the cache. It is decided for a whole kernel, so
  /// that a result does not depend on how threads divide it.
  explicit Gemm(bool small);
  ~Gemm();

  /// c = alpha a b, or c += alpha a b, for a of [m, k] and b of [k, n].
  template <class S>
  void operator()(std::int64_t m, std::int64_t n, std::int64_t k, S alpha, Matrix<S> a, Matrix<S> b,
                  bool accumulate, S* c, std::int64_t c_leading) const {
    if constexpr (std::is_same_v<S, float>) {
      if (small_) return small_gemm(m, n, k, alpha, a, b, accumulate, c, c_leading);
    }
    general(m, n, k, alpha, a, b, accumulate, c, c_leading);
  }

 private:
  template <class S>
  void general(std::int64_t m, std::int64_t n, std::int64_t k, S alpha, Matrix<S> a, Matrix<S> b,
               bool accumulate, S* c, std::int64_t c_leading) const;

  bool small_;
  bool by_blas_ = false;
};

}  // namespace shardgrad::detail::cpu
