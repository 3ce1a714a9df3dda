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

#include <shardgrad_eigen/Eigen/Cholesky>
#include <shardgrad_eigen/Eigen/Eigenvalues>
#include <shardgrad_eigen/Eigen/LU>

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

}  // namespace

bool solve(std::int64_t n, std::int64_t columns, const double* a, const double* b, double* x) {
  const Eigen::PartialPivLU<Matrix> lu(read(a, n, n));
  if ((lu.matrixLU().diagonal().array() == 0).any() && !has_nan(lu.matrixLU())) return false;
  if (columns > 0) write(x, lu.solve(read(b, n, columns)));
  return true;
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
    if (-columns.col(i).minCoeff() > columns.col(i).maxCoeff()) columns.col(i) *= -1;
  }
  write(vectors, columns);
  return solver.info() == Eigen::Success;
}

}  // namespace shardgrad::detail::cpu
