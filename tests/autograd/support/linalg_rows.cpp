// The op table's rows for `linalg`.

#include <cmath>

#include "tests/autograd/support/op_rows.h"

namespace testing::rows {
namespace {

// The fixture script has these as well.

/// Matrices that are far from singular.
Tensor dominant(const Tensor& x) { return x + 4 * eye(x.size(-1), {.dtype = x.dtype()}); }
/// Symmetric matrices whose eigenvalues are positive and far apart.
Tensor definite(const Tensor& x) {
  return (x + x.transpose(-1, -2)) / 4 + diag(arange(x.size(-1)) * 2 + 2).to(x.dtype());
}
/// Eigenvectors, in a form that does not depend on their signs.
Tensor oriented(const Tensor& vectors) { return vectors * vectors.slice(-2, 0, 1); }

/// Matrices of any shape whose singular values are far apart, and far from 0.
Tensor spread(const Tensor& x) {
  const Tensor rows = arange(x.size(-2)).unsqueeze(1);
  return x / 4 + ((rows == arange(x.size(-1))) * (2 * rows + 2)).to(x.dtype());
}

/// A matrix with its columns twice, and so with half of the rank that it could have.
Tensor twice(const Tensor& x) { return cat({x, x}, -1); }

/// The projection on the columns from the third on, which is the same for any basis of them.
Tensor beyond(const Tensor& q) { return matmul(q.slice(-1, 2), q.slice(-1, 2).transpose(-1, -2)); }

/// The nearest orthogonal matrix.
Tensor polar(const linalg::Svd& parts) { return matmul(parts.u, parts.vh); }

void factorisations(Table& table) {
  const Shapes squares{on(s(3, 3)), on(s(2, 2, 2)), on(s(0, 2, 2)), on(s(0, 0))};
  OP("torch.linalg.solve(dominant(x), y)",
     (Shapes{on(s(3, 3), s(3)), on(s(2, 2), s(2, 2, 3)), on(s(2, 2, 2), s(2, 2)),
             on(s(2, 2, 2), s(2, 1)), on(s(0, 2, 2), s(2))}),
     linalg::solve(dominant(x), y));
  OP("dominant(x).inverse()", squares, linalg::inv(dominant(x)));
  OP("dominant(x).slogdet().logabsdet", squares, linalg::slogdet(dominant(x)).logabsdet);
  OP("(-dominant(x)).slogdet().sign.long()", squares,
     to(linalg::slogdet(-dominant(x)).sign, DType::Int64));
  OP("torch.linalg.cholesky(definite(x))", squares, linalg::cholesky(definite(x)));
  OP("torch.linalg.cholesky(definite(x), upper=True)", squares[0],
     linalg::cholesky(definite(x), true));
  OP("torch.linalg.eigh(definite(x)).eigenvalues", squares, linalg::eigh(definite(x)).eigenvalues);
  OP("oriented(torch.linalg.eigh(definite(x), 'U').eigenvectors)", (Shapes{squares[0], squares[1]}),
     oriented(linalg::eigh(definite(x), true).eigenvectors));

  OP("dominant(x).det()", squares, linalg::det(dominant(x)));
  OP("torch.linalg.matrix_exp(x)", squares, linalg::matrix_exp(x));
  OP("torch.linalg.solve_triangular(dominant(x), y, upper=True)",
     (Shapes{on(s(3, 3), s(3, 2)), on(s(2, 2), s(2, 2, 1)), on(s(0, 2, 2), s(2, 1))}),
     linalg::solve_triangular(dominant(x), y, true));
  OP("torch.linalg.solve_triangular(x, y, upper=False, left=False, unitriangular=True)",
     on(s(2, 2, 2), s(1, 2)),
     linalg::solve_triangular(x, y, false, {.left = false, .unitriangular = true}));
}

void decompositions(Table& table) {
  const Shapes shapes{on(s(3, 2)), on(s(2, 3)), on(s(2, 2, 2)), on(s(0, 2, 2)), on(s(2, 0))};
  constexpr auto complete = linalg::QrMode::Complete;
  OP("torch.linalg.qr(spread(x)).Q", shapes, linalg::qr(spread(x)).q);
  OP("torch.linalg.qr(spread(x)).R", shapes, linalg::qr(spread(x)).r);
  OP("F.pad(torch.linalg.qr(spread(x)).R, (0, 0, 0, 1))", shapes[0],
     linalg::qr(spread(x), complete).r);
  table.cases.back().quadratic = true;
  // PyTorch has no derivative for the further columns themselves.
  OP("outside(spread(x))", on(s(4, 2)), beyond(linalg::qr(spread(x), complete).q));
  table.cases.back().quadratic = true;
  OP("outside(spread(x).mT)", on(s(2, 3)), beyond(linalg::svd(spread(x)).vh.transpose(-1, -2)));
  table.cases.back().quadratic = true;
  OP("torch.linalg.svdvals(spread(x))", shapes, linalg::svdvals(spread(x)));
  OP("polar(torch.linalg.svd(spread(x), False))", shapes, polar(linalg::svd(spread(x), false)));
  OP("oriented(torch.linalg.svd(spread(x), False).U)", shapes[0],
     oriented(linalg::svd(spread(x), false).u));
  OP("torch.linalg.pinv(spread(x))", shapes, linalg::pinv(spread(x)));
  OP("torch.linalg.pinv(twice(spread(x)), 1e-5)", on(s(3, 1)),
     linalg::pinv(twice(spread(x)), 1e-5));
  OP("torch.linalg.lstsq(spread(x), y, 1e-9).solution",
     (Shapes{on(s(3, 2), s(3)), on(s(2, 3), s(2, 2)), on(s(2, 2, 1), s(2, 2))}),
     linalg::lstsq(spread(x), y, 1e-9).solution);
  OP("torch.linalg.lstsq(twice(x), x, 1e-5).rank", shapes[0],
     linalg::lstsq(twice(x), x, 1e-5).rank);
}

}  // namespace

void add_linalg_rows(Table& table) {
  factorisations(table);
  decompositions(table);
}

}  // namespace testing::rows
