// The ops of `linalg` on square matrices.

#include "shardgrad/autograd/ops/linalg.h"

#include <cmath>

#include "shardgrad/autograd/engine/record.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/border.h"
#include "shardgrad/autograd/ops/compare.h"
#include "shardgrad/autograd/ops/create.h"
#include "shardgrad/autograd/ops/matmul.h"
#include "shardgrad/autograd/ops/parts/matrices.h"
#include "shardgrad/autograd/ops/parts/projection.h"
#include "shardgrad/autograd/ops/reduce.h"
#include "shardgrad/autograd/ops/rounding.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::linalg {

using namespace detail;

namespace {

using cpu::Triangle;

Tensor inverse(const char* op, const Tensor& a) {
  const Tensor y = solved(op, a.detach(), expand(identity_like(a), a.shape()));
  return record(op, array_of(op, y), {a}, {kResult},
                [](NodeContext& c) {
                  const Tensor back = turned(c.saved(0));
                  c.give(0, -matmul(back, matmul(c.cotangent(), back)));
                },
                {by_matrices(a)});
}

/// a⁻¹ b, broadcast. One matrix is factorised once, however many b has.
Tensor solved_for_matrices(const char* op, const Tensor& a, const Tensor& b,
                           Triangle triangle = Triangle::Both) {
  if (a.dim() == 2 && b.dim() > 2) {
    const Tensor rows_first = transpose(b, 0, -2);
    return transpose(reshape(solved(op, a, flatten(rows_first, 1), triangle), rows_first.shape()),
                     0, -2);
  }
  Dims shape = broadcast_shapes(op, batch_and(a), batch_and(b));
  shape.push_back(-1);
  shape.push_back(-1);
  return solved(op, expand(a, shape), expand(b, shape), triangle);
}

// For a = L Lᵀ, and Φ the symmetric matrix that has half the lower triangle of Lᵀ g: L⁻ᵀ Φ L⁻¹.
void differentiate_cholesky(NodeContext& c) {
  const char* op = c.node().name;
  const Tensor upper = turned(c.saved(0));
  const Tensor lower = tril(matmul(upper, c.cotangent()));
  const Tensor phi = (lower + turned(tril(lower, -1))) / 2;
  c.give(0, solved(op, upper, turned(solved(op, upper, phi, Triangle::Upper)), Triangle::Upper));
}

Tensor as_matrices(const Tensor& numbers) { return unsqueeze(unsqueeze(numbers, -1), -1); }

// With the cofactors C = det(a) a⁻ᵀ: (⟨g, C⟩ I − C gᵀ) a⁻ᵀ. Its terms cancel as a nears a singular
// matrix, by as many digits as the condition number has.
void differentiate_cofactors(NodeContext& c) {
  constexpr const char* op = "the second derivative of linalg::det";
  const Tensor a = c.saved(0), slopes = c.saved(1);
  const Tensor back = turned(inverse(op, a));
  const auto size = [](const Tensor& x) { return sum(abs(x.detach()), {-2, -1}); };
  if (any(size(a) * size(back) > 1e10).item<bool>()) {
    fail("{}: a matrix of {} is nearly singular", op, a.shape());
  }
  const Tensor& g = c.cotangent();
  c.give(0, sum(g * slopes, {-2, -1}, true) * back - matmul(slopes, matmul(turned(g), back)));
}

void differentiate_det(NodeContext& c) {
  const Tensor a = c.saved(0);
  const Array slopes =
      on_host(c.node().name, "", {a}, {a.shape()}, [](std::int64_t n, const MatrixPointers& p) {
        cpu::cofactors(n, p[0], p[1]);
        return true;
      })[0];
  c.give(0, as_matrices(c.cotangent()) * record(c.node().name, slopes, {a}, {a, kResult},
                                                differentiate_cofactors, {by_matrices(a)}));
}

/// The series to the 19th power, for a norm of at most 1, as a polynomial in the fourth power.
Tensor exponential_series(const Tensor& a) {
  const Tensor second = matmul(a, a), fourth = matmul(second, second);
  const std::array powers{identity_like(a), a, second, matmul(second, a)};
  Tensor y;
  for (int k = 19; k >= 0; --k) {
    const Tensor term = powers[k % 4] / std::tgamma(k + 1);
    y = !y.defined() ? term : term + (k % 4 == 3 ? matmul(y, fourth) : y);
  }
  return y;
}

// V M Vᵀ, where M has the eigenvalues' cotangents on its diagonal, and elsewhere the skew part of
// Vᵀ g over the gaps between the eigenvalues.
void differentiate_eigh(NodeContext& c) {
  const Tensor vectors = c.saved(1);
  if (c.cotangent(0).defined()) {
    c.give(0, matmul(vectors * unsqueeze(c.cotangent(0), -2), turned(vectors)));
  }
  if (!c.cotangent(1).defined()) return;
  const Tensor values = c.saved(0);
  const Tensor gaps = unsqueeze(values, -2) - unsqueeze(values, -1);
  const Tensor turns = matmul(turned(vectors), c.cotangent(1));
  const Tensor m =
      (turns - turned(turns)) / (2 * where(identity_like(vectors) != 0, INFINITY, gaps));
  c.give(0, matmul(vectors, matmul(m, turned(vectors))));
}

}  // namespace

Tensor solve(const Tensor& a, const Tensor& b) {
  constexpr const char* op = "linalg::solve";
  const Tensor matrices = square_matrices(op, a);
  const RightSides sides(op, a, b);
  return sides.like_given(solved_for_matrices(op, matrices, sides.matrices));
}

Tensor solve_triangular(const Tensor& a, const Tensor& b, bool upper, TriangularOptions options) {
  constexpr const char* op = "linalg::solve_triangular";
  const Tensor whole = square_matrices(op, a);
  check_factor_types(op, a, b);
  const Tensor sides = wide_matrices(op, b);
  if (b.size(options.left ? -2 : -1) != a.size(-1) || b.device() != a.device()) {
    fail("{}: a right-hand side of {} on {} does not fit matrices of {} on {}", op, b.shape(),
         b.device(), a.shape(), a.device());
  }
  const std::int64_t gap = options.unitriangular ? 1 : 0;
  Tensor half = upper ? triu(whole, gap) : tril(whole, -gap);
  if (options.unitriangular) half = half + identity_like(half);
  const Triangle triangle = upper == options.left ? Triangle::Upper : Triangle::Lower;
  return to(options.left ? solved_for_matrices(op, half, sides, triangle)
                         : turned(solved_for_matrices(op, turned(half), turned(sides), triangle)),
            a.dtype());
}

Tensor inv(const Tensor& a) {
  constexpr const char* op = "linalg::inv";
  const Tensor y = inverse(op, square_matrices(op, a));
  return to(y, a.dtype());
}

Tensor cholesky(const Tensor& a, bool upper) {
  constexpr const char* op = "linalg::cholesky";
  Tensor matrices = square_matrices(op, a);
  if (upper) matrices = turned(matrices);
  const Array lower = on_host(
      op, "not positive definite", {matrices}, {a.shape()},
      [](std::int64_t n, const MatrixPointers& p) { return cpu::cholesky(n, p[0], p[1]); })[0];
  const Tensor y =
      record(op, lower, {matrices}, {kResult}, differentiate_cholesky, {by_matrices(a)});
  return to(upper ? turned(y) : y, a.dtype());
}

Tensor det(const Tensor& a) {
  constexpr const char* op = "linalg::det";
  const Tensor matrices = square_matrices(op, a);
  const Array y =
      on_host(op, "", {matrices}, {batch_and(a)}, [](std::int64_t n, const MatrixPointers& p) {
        *p[1] = cpu::determinant(n, p[0]);
        return true;
      })[0];
  if (a.size(-1) == 0) assign(y, Scalar(1));
  return to(record(op, y, {matrices}, {matrices}, differentiate_det, {by_matrices(a)}), a.dtype());
}

SignedLog slogdet(const Tensor& a) {
  constexpr const char* op = "linalg::slogdet";
  const Tensor matrices = square_matrices(op, a);
  const Dims batch = batch_and(a);
  const std::vector<Array> parts =
      on_host(op, "", {matrices}, {batch, batch}, [](std::int64_t n, const MatrixPointers& p) {
        cpu::log_determinant(n, p[0], *p[1], *p[2]);
        return true;
      });
  if (a.size(-1) == 0) {
    assign(parts[0], Scalar(1));
    assign(parts[1], Scalar(0));
  }
  const Tensor log_size = record(
      op, parts[1], {matrices}, {matrices},
      [](NodeContext& c) {
        const Tensor slopes = turned(inverse("the derivative of linalg::slogdet", c.saved(0)));
        c.give(0, as_matrices(c.cotangent()) * slopes);
      },
      {by_matrices(a)});
  return {to(wrap(parts[0]), a.dtype()), to(log_size, a.dtype())};
}

Eigensystem eigh(const Tensor& a, bool upper) {
  constexpr const char* op = "linalg::eigh";
  Tensor matrices = square_matrices(op, a);
  if (upper) matrices = turned(matrices);
  const std::vector<Array> parts =
      on_host(op, "not finite", {matrices}, {subshape(a.shape(), 0, a.dim() - 1), a.shape()},
              [](std::int64_t n, const MatrixPointers& p) {
                return cpu::symmetric_eigen(n, p[0], p[1], p[2]);
              });
  const std::array results{wrap(parts[0]), wrap(parts[1])};
  record_many(op, {&matrices, 1}, results, {results[0], results[1]}, differentiate_eigh,
              {by_matrices(a)});
  return {to(results[0], a.dtype()), to(results[1], a.dtype())};
}

Tensor matrix_exp(const Tensor& a) {
  const Tensor matrices = square_matrices("linalg::matrix_exp", a);
  if (a.numel() == 0) return clone(a);
  const Tensor sizes = amax(sum(abs(matrices.detach()), -2, true), -1, true);
  const Tensor halvings = where(isfinite(sizes), clamp(ceil(log2(sizes)), 0), 0);
  Tensor y = exponential_series(matrices * pow(0.5, halvings));
  for (auto left = amax(halvings).item<std::int64_t>(); left > 0; --left) {
    y = where(halvings >= left, matmul(y, y), y);
  }
  return to(y, a.dtype());
}

}  // namespace shardgrad::linalg
