#pragma once

#include <cstdint>

/// Factorisations of one row-major float64 matrix of n columns, where n is at least 1. Only the CPU
/// has them. Those that return a bool say whether the matrix allowed it.
namespace shardgrad::detail::cpu {

/// Which part of a matrix may be other than 0.
enum class Triangle : std::uint8_t { Both, Lower, Upper };

/// x = a⁻¹ b, for b of [n, columns]. It fails if a is singular.
bool solve(std::int64_t n, std::int64_t columns, Triangle triangle, const double* a,
           const double* b, double* x);

double determinant(std::int64_t n, const double* a);

/// The determinant's derivative, also for a singular matrix.
void cofactors(std::int64_t n, const double* a, double* c);

/// The determinant's sign, and the logarithm of its size.
void log_determinant(std::int64_t n, const double* a, double& sign, double& log_size);

/// The lower triangle l for which l lᵀ has the lower triangle of a. It fails unless a is positive
/// definite.
bool cholesky(std::int64_t n, const double* a, double* l);

/// The eigenvalues of the symmetric matrix that has the lower triangle of a, from the least, and
/// its eigenvectors as columns, each with its largest element positive. It fails unless that
/// triangle is finite.
bool symmetric_eigen(std::int64_t n, const double* a, double* values, double* vectors);

/// a = q r, for a of [m, n] with m ≥ n. q has `columns` orthonormal columns, n or m, and r is an
/// upper triangle of [n, n].
void qr(std::int64_t m, std::int64_t n, std::int64_t columns, const double* a, double* q,
        double* r);

/// a = u diag(s) vᵀ, where u is as that q. s falls, and the largest element of each column of v is
/// positive. It fails unless a is finite.
bool svd(std::int64_t m, std::int64_t n, std::int64_t columns, const double* a, double* u,
         double* s, double* v);

}  // namespace shardgrad::detail::cpu
