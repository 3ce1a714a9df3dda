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

/// Multiplies matrices on the calling thread.
///
/// BLAS has one thread count for the whole process. It is 1 while any of these lives, and
/// afterwards again what the host had set.
class Gemm : Immovable {
 public:
  Gemm();
  ~Gemm();

  /// c = alpha a b, or c += alpha a b, for a of [m, k] and b of [k, n].
  template <class S>
  void operator()(std::int64_t m, std::int64_t n, std::int64_t k, S alpha, Matrix<S> a, Matrix<S> b,
                  bool accumulate, S* c, std::int64_t c_leading) const;
};

}  // namespace shardgrad::detail::cpu
