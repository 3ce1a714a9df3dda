#pragma once

#include "shardgrad/autograd/tensor.h"

/// Factorisations of the square matrices in a tensor's last two dimensions.
///
/// They are computed in float64 on the host, so a GPU's matrices go there and back. Results have
/// the type and the device of the operands.
namespace shardgrad::linalg {

/// The x for which `matmul(a, x)` is b, broadcast over the batches. b has matrices, unless it is
/// one vector or has the shape of a without its last dimension. It throws if a matrix is singular.
Tensor solve(const Tensor& a, const Tensor& b);

/// The inverse. It throws if a matrix is singular.
Tensor inv(const Tensor& a);

/// The lower triangle L for which L Lᵀ is a symmetric matrix, or if `upper` its transpose. It reads
/// only that triangle, gives a symmetric gradient, and throws unless a matrix is positive definite.
Tensor cholesky(const Tensor& a, bool upper = false);

/// What `slogdet` gives.
struct SignedLog {
  Tensor sign;       ///< −1, 0 or 1, with no graph.
  Tensor logabsdet;  ///< The logarithm of the determinant's size.
};

/// The determinant, in a form that never overflows. For a singular matrix it is 0 and −inf, and its
/// derivative throws.
SignedLog slogdet(const Tensor& a);

/// What `eigh` gives.
struct Eigensystem {
  Tensor eigenvalues;   ///< From the least.
  Tensor eigenvectors;  ///< As columns of length 1, each with its largest element positive.
};

/// The eigenvalues and eigenvectors of symmetric matrices. It reads only the lower triangle, or the
/// `upper`, and gives a symmetric gradient. Where two eigenvalues are equal, the only finite
/// derivative is the eigenvalues' first.
Eigensystem eigh(const Tensor& a, bool upper = false);

}  // namespace shardgrad::linalg
