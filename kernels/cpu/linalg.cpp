#include "shardgrad/kernels/interface/linalg.h"

#include "shardgrad/kernels/cpu/lanes.h"
#include "shardgrad/runtime/numbers/classify.h"
// lanes.h silences warnings that Eigen would give.
#include <shardgrad_eigen/Eigen/Core>

// Eigen's own would call those of <cmath>; see classify.h. These must precede their first use.
template <>
inline bool Eigen::numext::isnan(const double& x) {
  return shardgrad::detail::is_nan(x);
}
template <>
inline bool Eigen::numext::isinf(const double& x) {
  return shardgrad::detail::is_infinite(x);
}
template <>
inline bool Eigen::numext::isfinite(const double& x) {
  return shardgrad::detail::is_finite(x);
}

#include <shardgrad_eigen/Eigen/Cholesky>
#include <shardgrad_eigen/Eigen/Eigenvalues>
#include <shardgrad_eigen/Eigen/LU>
#include <shardgrad_eigen/Eigen/QR>
#include <shardgrad_eigen/Eigen/SVD>

namespace shardgrad::detail::cpu {
namespace {

// Every factorisation works on this one type, so Eigen's products are compiled only once.
using Matrix = Eigen::MatrixXd;
using RowMajor = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

Matrix read(const double* from, std::int64_t rows, std::int64_t columns) {
  return Eigen::Map<const RowMajor>(from, rows, columns);
}

void write(double* to, const Matrix& matrix) {
  Eigen::Map<RowMajor>(to, matrix.rows(), matrix.cols()) = matrix;
}

/// Eigen's search for a pivot may pass over a NaN, and take the matrix for singular.
bool has_nan(const Matrix& matrix) { return matrix.hasNaN(); }

bool points_down(const Matrix& vectors, std::int64_t i) {
  return -vectors.col(i).minCoeff() > vectors.col(i).maxCoeff();
}

/// The power of two by which a matrix's squares neither overflow nor all vanish.
double unit_of(const Matrix& matrix) {
  const double largest = matrix.cwiseAbs().maxCoeff();
  return largest > 0 && is_finite(largest) ? std::ldexp(1.0, std::ilogb(largest)) : 1;
}

/// q and r of a matrix of moderate scale.
std::pair<Matrix, Matrix> orthogonalised(const Matrix& a, std::int64_t columns) {
  const Eigen::HouseholderQR<Matrix> factors(a);
  Matrix q = Matrix::Identity(a.rows(), columns);
  q.applyOnTheLeft(factors.householderQ());
  return {q, factors.matrixQR().topRows(a.cols()).triangularView<Eigen::Upper>()};
}

struct Singular {
  Matrix u, v;
  Eigen::VectorXd values;
};

/// Jacobi's rotations are exact, but need many sweeps unless the matrix is nearly diagonal. The
/// eigenvectors of aᵀ a, which are quick to find but inexact for small values, make it so.
Singular decomposed(Matrix a, std::int64_t columns) {
  const double unit = unit_of(a);
  a /= unit;
  const Matrix turned = a.transpose();
  const Matrix first =
      Eigen::SelfAdjointEigenSolver<Matrix>(Matrix(turned * a)).eigenvectors().rowwise().reverse();
  auto [q, r] = orthogonalised(a * first, columns);
  const Eigen::JacobiSVD<Matrix, Eigen::NoQRPreconditioner> rest(
      r, Eigen::ComputeFullU | Eigen::ComputeFullV);
  q.leftCols(a.cols()) = Matrix(Matrix(q.leftCols(a.cols())) * rest.matrixU());
  return {q, first * rest.matrixV(), unit * rest.singularValues()};
}

/// A product that overflows or vanishes only if its result does.
double product_of(const Eigen::VectorXd& factors) {
  double fraction = 1;
  int exponent = 0;
  for (const double factor : factors) {
    int own = 0, carried = 0;
    fraction = std::frexp(fraction * std::frexp(factor, &own), &carried);
    exponent += own + carried;
  }
  return std::ldexp(fraction, exponent);
}

double determinant_of(const Eigen::PartialPivLU<Matrix>& lu) {
  if (has_nan(lu.matrixLU())) return std::numeric_limits<double>::quiet_NaN();
  return static_cast<double>(lu.permutationP().determinant()) *
         product_of(lu.matrixLU().diagonal());
}

}  // namespace

bool solve(std::int64_t n, std::int64_t columns, Triangle triangle, const double* a,
           const double* b, double* x) {
  if (triangle != Triangle::Both) {
    const Matrix matrix = read(a, n, n);
    if ((matrix.diagonal().array() == 0).any()) return false;
    if (columns == 0) return true;
    Matrix sides = read(b, n, columns);
    triangle == Triangle::Lower ? matrix.triangularView<Eigen::Lower>().solveInPlace(sides)
                                : matrix.triangularView<Eigen::Upper>().solveInPlace(sides);
    write(x, sides);
    return true;
  }
  const Eigen::PartialPivLU<Matrix> lu(read(a, n, n));
  if ((lu.matrixLU().diagonal().array() == 0).any() && !has_nan(lu.matrixLU())) return false;
  if (columns > 0) write(x, lu.solve(read(b, n, columns)));
  return true;
}

double determinant(std::int64_t n, const double* a) {
  return determinant_of(Eigen::PartialPivLU<Matrix>(read(a, n, n)));
}

void cofactors(std::int64_t n, const double* a, double* c) {
  const Matrix matrix = read(a, n, n);
  const Eigen::PartialPivLU<Matrix> lu(matrix.transpose());
  const double size = determinant_of(lu);
  const Matrix quick = size * lu.solve(Matrix(Matrix::Identity(n, n)));
  if ((size != 0 && quick.allFinite()) || !matrix.allFinite()) return write(c, quick);

  // A diagonal matrix's cofactors are the products of all its other elements.
  Singular parts = decomposed(matrix, n);
  const double sign =
      determinant_of(Eigen::PartialPivLU<Matrix>(Matrix(parts.u * parts.v))) < 0 ? -1 : 1;
  for (std::int64_t i = 0; i < n; ++i) {
    Eigen::VectorXd others = parts.values;
    others[i] = sign;
    parts.u.col(i) *= product_of(others);
  }
  write(c, parts.u * Matrix(parts.v.transpose()));
}

void log_determinant(std::int64_t n, const double* a, double& sign, double& log_size) {
  const Eigen::PartialPivLU<Matrix> lu(read(a, n, n));
  if (has_nan(lu.matrixLU())) {
    sign = log_size = std::numeric_limits<double>::quiet_NaN();
    return;
  }
  sign = static_cast<double>(lu.permutationP().determinant());
  log_size = 0;
  for (const double pivot : lu.matrixLU().diagonal()) {
    sign = pivot > 0 ? sign : pivot < 0 ? -sign : 0;
    log_size += std::log(std::abs(pivot));
  }
}

bool cholesky(std::int64_t n, const double* a, double* l) {
  const Eigen::LLT<Matrix> llt(read(a, n, n));
  const Matrix lower = llt.matrixL();
  write(l, lower);
  return llt.info() == Eigen::Success && !has_nan(lower);
}

bool symmetric_eigen(std::int64_t n, const double* a, double* values, double* vectors) {
  const Matrix lower = read(a, n, n).triangularView<Eigen::Lower>();
  if (!lower.allFinite()) return false;
  const Eigen::SelfAdjointEigenSolver<Matrix> solver(lower);
  Matrix columns = solver.eigenvectors();
  for (std::int64_t i = 0; i < n; ++i) {
    values[i] = solver.eigenvalues()[i];
    if (points_down(columns, i)) columns.col(i) *= -1;
  }
  write(vectors, columns);
  return solver.info() == Eigen::Success;
}

void qr(std::int64_t m, std::int64_t n, std::int64_t columns, const double* a, double* q,
        double* r) {
  const Matrix matrix = read(a, m, n);
  const double unit = unit_of(matrix);
  const auto [basis, triangle] = orthogonalised(matrix / unit, columns);
  write(q, basis);
  write(r, unit * triangle);
}

bool svd(std::int64_t m, std::int64_t n, std::int64_t columns, const double* a, double* u,
         double* s, double* v) {
  const Matrix matrix = read(a, m, n);
  if (!matrix.allFinite()) return false;
  Singular parts = decomposed(matrix, columns);
  for (std::int64_t i = 0; i < n; ++i) {
    s[i] = parts.values[i];
    if (!points_down(parts.v, i)) continue;
    parts.u.col(i) *= -1;
    parts.v.col(i) *= -1;
  }
  write(u, parts.u);
  write(v, parts.v);
  return true;
}

}  // namespace shardgrad::detail::cpu
