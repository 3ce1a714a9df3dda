#pragma once

#include <cstdint>

/// Factorisations of one row-major float64 matrix of n rows, where n is at least 1. Only the CPU
/// has them. Those that return a bool say whether the matrix allowed it.
namespace shardgrad::detail::cpu {

/// x = a⁻¹ b, for b of [n, columns]. It fails if a is singular.
bool solve(std::int64_t n, std::int64_t columns, const double* a, const double* b, double* x);

/// The determinant's sign, and the logarithm of its size.
void log_determinant(std::int64_t n, const double* a, double& sign, double& log_size);

/// The lower triangle l for which l lᵀ has the lower triangle of a. It fails unless a is positive
/// definite.
bool cholesky(std::int64_t n, const double* a, double* l);

/// The eigenvalues of the symmetric matrix that has the lower triangle of a, from the least, and
/// its eigenvectors as columns, each with its largest element positive. It fails unless that
/// triangle is finite.
bool symmetric_eigen(std::int64_t n, const double* a, double* values, double* vectors);

}  // namespace shardgrad::detail::cpu
