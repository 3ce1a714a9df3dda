#pragma once

#include <array>

#include "shardgrad/autograd/engine/record.h"
#include "shardgrad/kernels/interface/linalg.h"

/// What the ops of `linalg` share. The graph of each is in float64, between two conversions.
namespace shardgrad::detail {

/// a in float64. Throws unless it is floating, and has matrices.
Tensor wide_matrices(const char* op, const Tensor& a);
/// The same, and they must be square.
Tensor square_matrices(const char* op, const Tensor& a);

/// b in float64 as matrices, where it may hold vectors. Throws unless it has a's type and rows.
struct RightSides {
  RightSides(const char* op, const Tensor& a, const Tensor& b);

  /// A solution, in the form and the type of b.
  Tensor like_given(const Tensor& x) const;

  Tensor matrices;
  bool vectors;
  DType dtype;
};

Tensor turned(const Tensor& a);
Tensor identity_like(const Tensor& a);
inline Footprint by_matrices(const Tensor& a) { return Footprint::leading(a.dim() - 2); }

/// The dimensions before a's matrices, and then these.
Dims batch_and(const Tensor& a, const Dims& last = {});

/// A kernel's operands and then its results, for one matrix of the batch.
using MatrixPointers = std::array<double*, 4>;

/// Runs a kernel on the host for each matrix of the first operand, unless they are empty. The other
/// operands and the results have the same batch. `fault` says what is wrong with a matrix that the
/// kernel refuses.
std::vector<Array> on_host(const char* op, const char* fault, const std::vector<Tensor>& operands,
                           const std::vector<Dims>& results,
                           FunctionRef<bool(std::int64_t columns, const MatrixPointers&)> kernel);

/// a⁻¹ b, for equal batches. Its gradient for a is that of a whole matrix.
Tensor solved(const char* op, const Tensor& a, const Tensor& b,
              cpu::Triangle triangle = cpu::Triangle::Both);

}  // namespace shardgrad::detail
