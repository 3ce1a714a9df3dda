#pragma once

#include <cstdint>

#include "shardgrad/kernels/portable/computed.h"
#include "shardgrad/runtime/dtype.h"
#include "shardgrad/runtime/numbers/bfloat16.h"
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

/// c = alpha a b, or c += alpha a b, for a of [m, k] and b of [k, n]. No size is 0.
template <class T>
struct Product {
  using Result = Computed<T>;

  std::int64_t m, n, k;
  Result alpha;
  Matrix<T> a, b;
  bool accumulate;
  Result* c;
  std::int64_t c_leading;
};

/// Our own kernels, for float32 and bfloat16. The second is for an m of 1.
template <class T>
void packed_gemm(const Product<T>& x);
template <class T>
void row_gemm(const Product<T>& x);

/// Multiplies matrices on the calling thread, by whichever of our kernels and the libraries is the
/// fastest for them. docs/performance.md compares those.
class Gemm : Immovable {
 public:
  enum class Size : std::uint8_t {
    Row,     ///< The result is one row, at least in most of the products.
    Column,  ///< It is one column, and dense.
    Small,   ///< The matrices fit the cache, and would not repay a call to a library.
    Large,
  };

  static bool is_vector(Size size) { return size == Size::Row || size == Size::Column; }

  /// Whether bfloat16 operands are better passed as they are than converted first.
  static bool takes_bfloat16();

  /// The size is that of a whole kernel, so that the choice does not depend on how threads share
  /// it.
  Gemm(DType dtype, Size size);
  ~Gemm();

  void operator()(const Product<BFloat16>& x) const;
  void operator()(const Product<float>& x) const;
  void operator()(const Product<double>& x) const;

 private:
  template <class T>
  void by_own_kernel(const Product<T>& x) const;

  Size size_;
  bool by_blas_ = false;
};

}  // namespace shardgrad::detail::cpu
