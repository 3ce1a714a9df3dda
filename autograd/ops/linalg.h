#pragma once

#include "shardgrad/autograd/tensor.h"

/// Factorisations of the matrices in a tensor's last two dimensions.
///
/// They are computed in float64 on the host, so a GPU's matrices go there and back. Results have
/// the type and the device of the operands.
namespace shardgrad::linalg {

/// The x for which `matmul(a, x)` is b, broadcast over the batches. b has matrices, unless it is
/// one vector or has the shape of a without its last dimension. It throws if a matrix is singular.
Tensor solve(const Tensor& a, const Tensor& b);

/// Options of `solve_triangular`.
struct TriangularOptions {
  bool left = true;            ///< If not, it solves `matmul(x, a)` = b.
  bool unitriangular = false;  ///< Whether the diagonal counts as ones.
};

/// `solve` for matrices b, which reads only the `upper` triangle of a, or else the lower.
Tensor solve_triangular(const Tensor& a, const Tensor& b, bool upper,
                        TriangularOptions options = {});

/// The inverse. It throws if a matrix is singular.
Tensor inv(const Tensor& a);

/// The lower triangle L for which L Lᵀ is a symmetric matrix, or if `upper` its transpose. It reads
/// only that triangle, gives a symmetric gradient, and throws unless a matrix is positive definite.
Tensor cholesky(const Tensor& a, bool upper = false);

/// The determinant. Its first derivative is exact for any matrix, and the second throws for one
/// that is singular, or nearly so.
Tensor det(const Tensor& a);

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

/// I + a + a² / 2 + …, the exponential. Its products stay on the device.
Tensor matrix_exp(const Tensor& a);

/// How many columns the q of `qr` has.
enum class QrMode : std::uint8_t {
  Reduced,   ///< The fewer of a's rows and columns.
  Complete,  ///< As many as rows.
};

/// What `qr` gives.
struct Qr {
  Tensor q;  ///< With orthonormal columns.
  Tensor r;  ///< An upper triangle.
};

/// a = q r, for matrices of any shape. Its derivative throws if the diagonal of r has a 0.
///
/// Columns of q beyond those of a could be any that complete the basis. So only a loss that is the
/// same for all such has a meaningful gradient, as one of the space that they span does.
Qr qr(const Tensor& a, QrMode mode = QrMode::Reduced);

/// What `svd` gives.
struct Svd {
  Tensor u;   ///< The left vectors, as columns.
  Tensor s;   ///< The singular values, from the largest.
  Tensor vh;  ///< The right vectors, as rows.
};

/// a = u diag(s) vh, for finite matrices of any shape. With `full_matrices`, u and vh are completed
/// to squares, as in `qr`. Where two values are equal, the only finite derivative is the values'
/// first.
Svd svd(const Tensor& a, bool full_matrices = true);

/// The singular values alone, from the largest.
Tensor svdvals(const Tensor& a);

/// The pseudoinverse. Singular values up to `rcond` times the largest count as 0. By default that
/// is the longer side times the precision of float64, or for other types of float32. Its
/// derivatives are those for changes that keep the rank.
Tensor pinv(const Tensor& a, std::optional<double> rcond = {});

/// What `lstsq` gives.
struct LeastSquares {
  Tensor solution;  ///< In the form of b.
  Tensor rank;      ///< Of each matrix, as int64.
};

/// The shortest x that brings `matmul(a, x)` nearest to b. That is as in `solve`, and `rcond` as in
/// `pinv`.
LeastSquares lstsq(const Tensor& a, const Tensor& b, std::optional<double> rcond = {});

}  // namespace shardgrad::linalg
