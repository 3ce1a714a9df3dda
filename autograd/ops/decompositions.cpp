// The ops of `linalg` on matrices of any shape. Each works on tall ones.

#include <cmath>

#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/border.h"
#include "shardgrad/autograd/ops/compare.h"
#include "shardgrad/autograd/ops/create.h"
#include "shardgrad/autograd/ops/join.h"
#include "shardgrad/autograd/ops/linalg.h"
#include "shardgrad/autograd/ops/matmul.h"
#include "shardgrad/autograd/ops/parts/matrices.h"
#include "shardgrad/autograd/ops/rearrange.h"
#include "shardgrad/autograd/ops/reduce.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::linalg {

using namespace detail;

namespace {

/// Further columns that make the orthonormal ones of q a basis. Any such will do, so they are taken
/// to move no more than they must.
Tensor completed(const char* op, const Tensor& q, const Array& whole) {
  const std::int64_t m = q.size(-2), n = q.size(-1);
  if (whole.shape.back() == n) return q;

  const auto derivative = [](NodeContext& c) {
    c.give(0, -matmul(c.saved(1), matmul(turned(c.cotangent()), c.saved(0))));
  };
  return cat({q, record(op, whole.sliced(whole.rank() - 1, n, m - n), {q}, {q, kResult}, derivative,
                        {by_matrices(q)})},
             -1);
}

/// Those of a kernel's basis. For matrices with no columns no kernel has run, and any basis will
/// do.
Tensor first_columns(const Array& matrices, std::int64_t n) {
  if (n == 0 && matrices.size() > 0) {
    assign(matrices, array_of("eye", identity_like(wrap(matrices))));
  }
  return wrap(matrices.sliced(matrices.rank() - 1, 0, n));
}

/// The cotangent of a result that was saved in the slot of its own number.
Tensor cotangent_or_zeros(const NodeContext& c, std::size_t result) {
  return c.cotangent(result).defined() ? c.cotangent(result) : zeros_like(c.saved(result));
}

// (g_Q + Q M) R⁻ᵀ, where M is symmetric and has the lower triangle of R g_Rᵀ − g_Qᵀ Q.
void differentiate_qr(NodeContext& c) {
  const Tensor q = c.saved(0), r = c.saved(1), g = cotangent_or_zeros(c, 0);
  const Tensor m = matmul(r, turned(cotangent_or_zeros(c, 1))) - matmul(turned(g), q);
  const Tensor sides = g + matmul(q, tril(m) + turned(tril(m, -1)));
  c.give(0, turned(solved("the derivative of linalg::qr", r, turned(sides), cpu::Triangle::Upper)));
}

Qr tall_qr(const char* op, const Tensor& a, bool complete) {
  const std::int64_t m = a.size(-2), n = a.size(-1), columns = complete ? m : n;
  const std::vector<Array> parts =
      on_host(op, "", {a}, {batch_and(a, {m, columns}), batch_and(a, {n, n})},
              [&](std::int64_t /*n*/, const MatrixPointers& p) {
                cpu::qr(m, n, columns, p[0], p[1], p[2]);
                return true;
              });
  const std::array results{first_columns(parts[0], n), wrap(parts[1])};
  record_many(op, {&a, 1}, results, {results[0], results[1]}, differentiate_qr, {by_matrices(a)});
  return {completed(op, results[0], parts[0]), pad(results[1], {0, 0, 0, columns - n})};
}

// U M Vᵀ, where M has the values' cotangents on its diagonal, and elsewhere the skew parts of Uᵀ
// g_U and Vᵀ g_V over the gaps between the squares. The rest of g_U is divided by the values.
void differentiate_svd(NodeContext& c) {
  const Tensor u = c.saved(0), s = c.saved(1), v = c.saved(2);
  const Tensor row = unsqueeze(s, -2), column = unsqueeze(s, -1);
  const auto turning = [&](const Tensor& turns) {
    return (turns - turned(turns)) /
           where(identity_like(v) != 0, INFINITY, (row - column) * (row + column));
  };
  Tensor left = u * unsqueeze(cotangent_or_zeros(c, 1), -2);
  if (const Tensor& g = c.cotangent(0); g.defined()) {
    const Tensor turns = matmul(turned(u), g);
    left = left + matmul(u, turning(turns) * row);
    if (u.size(-2) > u.size(-1)) left = left + (g - matmul(u, turns)) / row;
  }
  if (const Tensor& g = c.cotangent(2); g.defined()) {
    left = left + matmul(u, column * turning(matmul(turned(v), g)));
  }
  c.give(0, matmul(left, turned(v)));
}

Svd any_svd(const char* op, const Tensor& a, bool full) {
  const std::int64_t m = a.size(-2), n = a.size(-1), columns = full ? m : n;
  if (m < n) {
    const Svd other = any_svd(op, turned(a), full);
    return {turned(other.vh), other.s, turned(other.u)};
  }
  const std::vector<Array> parts = on_host(
      op, "not finite", {a}, {batch_and(a, {m, columns}), batch_and(a, n), batch_and(a, {n, n})},
      [&](std::int64_t /*n*/, const MatrixPointers& p) {
        return cpu::svd(m, n, columns, p[0], p[1], p[2], p[3]);
      });
  const std::array results{first_columns(parts[0], n), wrap(parts[1]), wrap(parts[2])};
  record_many(op, {&a, 1}, results, {results[0], results[1], results[2]}, differentiate_svd,
              {by_matrices(a)});
  return {completed(op, results[0], parts[0]), results[1], turned(results[2])};
}

// For the pseudoinverse P of a tall a, while its rank stays:
// −Pᵀ g Pᵀ + (I − a P) gᵀ P Pᵀ + Pᵀ P gᵀ (I − P a). No product is larger than a.
void differentiate_pinv(NodeContext& c) {
  const Tensor a = c.saved(0), p = c.saved(1), back = turned(p);
  const Tensor pa = matmul(p, a), g = turned(c.cotangent()), pg = matmul(p, g);
  c.give(0, matmul(g - matmul(a, pg), matmul(p, back)) +
                matmul(back, pg - matmul(pg, pa) - turned(pg)));
}

/// The pseudoinverse in float64, and the rank.
LeastSquares pseudoinverse(const char* op, const Tensor& given, std::optional<double> rcond) {
  const Tensor a = wide_matrices(op, given);
  if (a.size(-2) < a.size(-1)) {
    const LeastSquares other = pseudoinverse(op, turned(given), rcond);
    return {turned(other.solution), other.rank};
  }
  if (!(rcond.value_or(0) >= 0)) fail("{}: the cutoff is {}, and cannot be negative", op, *rcond);
  const double precision = given.dtype() == DType::Float64 ? 0x1p-52 : 0x1p-23;
  const Svd parts = any_svd(op, a.detach(), false);
  const Tensor kept = parts.s > rcond.value_or(precision * static_cast<double>(a.size(-2))) *
                                    slice(parts.s, -1, 0, 1);
  const Tensor p =
      matmul(turned(parts.vh) * unsqueeze(where(kept, 1 / parts.s, 0), -2), turned(parts.u));
  return {record(op, array_of(op, p), {a}, {a, kResult}, differentiate_pinv, {by_matrices(a)}),
          sum(kept, -1)};
}

}  // namespace

Qr qr(const Tensor& a, QrMode mode) {
  constexpr const char* op = "linalg::qr";
  const Tensor matrices = wide_matrices(op, a);
  const std::int64_t m = a.size(-2);
  Qr parts = tall_qr(op, slice(matrices, -1, 0, m), mode == QrMode::Complete);
  if (m < a.size(-1)) parts.r = cat({parts.r, matmul(turned(parts.q), slice(matrices, -1, m))}, -1);
  return {to(parts.q, a.dtype()), to(parts.r, a.dtype())};
}

Svd svd(const Tensor& a, bool full_matrices) {
  constexpr const char* op = "linalg::svd";
  const Svd parts = any_svd(op, wide_matrices(op, a), full_matrices);
  return {to(parts.u, a.dtype()), to(parts.s, a.dtype()), to(parts.vh, a.dtype())};
}

Tensor svdvals(const Tensor& a) {
  constexpr const char* op = "linalg::svdvals";
  const Tensor values = any_svd(op, wide_matrices(op, a), false).s;
  return to(values, a.dtype());
}

Tensor pinv(const Tensor& a, std::optional<double> rcond) {
  const Tensor p = pseudoinverse("linalg::pinv", a, rcond).solution;
  return to(p, a.dtype());
}

LeastSquares lstsq(const Tensor& a, const Tensor& b, std::optional<double> rcond) {
  constexpr const char* op = "linalg::lstsq";
  const LeastSquares inverse = pseudoinverse(op, a, rcond);
  const RightSides sides(op, a, b);
  return {sides.like_given(matmul(inverse.solution, sides.matrices)), inverse.rank};
}

}  // namespace shardgrad::linalg
