// einsum, distances and factorisations, beyond their rows in the op table.

#include <cmath>

#include "tests/autograd/support/orders.h"

using namespace testing;

namespace {

namespace linalg = sg::linalg;
using sg::Tensor;
using sg::zeros;

Tensor matrix(const std::vector<double>& values) { return sg::from_vector(values, {2, 2}); }

}  // namespace

TEST_CASE("einsum multiplies first the operands whose product is small") {
  const Tensor tall = seeded({1000, 2}, 1);
  const Tensor vector = seeded(1000, 2);
  Tensor y;
  CHECK(rise_of([&] { y = sg::einsum("ij,kj,k->i", {tall, tall, vector}); }) < 100'000);
  CHECK(distance(y, tall.matmul(vector.matmul(tall))) < 1e-12);
}

TEST_CASE("einsum names what is wrong with an equation") {
  const Tensor x = zeros({2, 3});
  CHECK_ERROR(sg::einsum("ij,jk", {x}), "is for 2 operands, not 1");
  CHECK_ERROR(sg::einsum("", {}), "is for 1 operands, not 0");
  CHECK_ERROR(sg::einsum("ijk", {x}), "'ijk' does not fit operand 0, of shape [2, 3]");
  CHECK_ERROR(sg::einsum("ij,jk", {x, x}), "'j' is 2 long in operand 1, of shape [2, 3], and 3");
  CHECK_ERROR(sg::einsum("ii", {x}), "'i' is 3 long");
  CHECK_ERROR(sg::einsum("ij->k", {x}), "no operand has it");
  CHECK_ERROR(sg::einsum("ij->ii", {x}), "has 'i' twice");
  CHECK_ERROR(sg::einsum("i1", {x}), "more than letters");
  CHECK_ERROR(sg::einsum("ij,ij", {x, x.to(sg::DType::Float32)}), "float64 and float32");
  CHECK_ERROR(sg::einsum("ij", Tensors(65, x)), "65 operands are more than 64");
}

TEST_CASE("cdist holds only a block of the differences", "[cpu]") {
  // All of them would take 64 MiB.
  const Tensors x{seeded({256, 128}, 1).requires_grad_(), seeded({256, 128}, 2).requires_grad_()};
  const auto blocked = [](const Tensors& in) { return sg::cdist(in[0], in[1]); };
  CHECK(mib_to(2, blocked, x) < 24);
  const auto whole = [](const Tensors& in) { return sg::norm(in[0].unsqueeze(1) - in[1], 2, -1); };
  check_same_to(2, blocked, whole,
                {seeded({50, 128}, 1).requires_grad_(), seeded({60, 128}, 2).requires_grad_()});
}

TEST_CASE("factorisations of a large matrix multiply back to it") {
  const Tensor a = seeded({150, 150}, 1);
  const Tensor symmetric = a.matmul(a.t()) / 150 + sg::eye(150);
  CHECK(distance(a.matmul(linalg::inv(a)), sg::eye(150)) < 1e-10);
  const Tensor lower = linalg::cholesky(symmetric);
  CHECK(distance(lower.matmul(lower.t()), symmetric) < 1e-12);
  const linalg::Eigensystem system = linalg::eigh(symmetric);
  const Tensor& vectors = system.eigenvectors;
  CHECK(distance((vectors * system.eigenvalues).matmul(vectors.t()), symmetric) < 1e-12);
  CHECK(distance(vectors.amax(0), vectors.abs().amax(0)) == 0);
  // This determinant is far beyond float64.
  CHECK(distance(linalg::slogdet(1e9 * symmetric).logabsdet,
                 (1e9 * system.eigenvalues).log().sum()) < 1e-12);
}

TEST_CASE("a symmetric factorisation reads one triangle") {
  const Tensor whole = matrix({4, 1, 1, 3});
  const Tensor lower = matrix({4, NAN, 1, 3});
  CHECK(distance(linalg::cholesky(lower), linalg::cholesky(whole)) == 0);
  CHECK(distance(linalg::cholesky(lower.t(), true), linalg::cholesky(whole).t()) == 0);
  CHECK(distance(linalg::eigh(lower).eigenvalues, linalg::eigh(whole).eigenvalues) == 0);
  CHECK_ERROR(linalg::eigh(lower, true), "matrix 0 of [2, 2] is not finite");
}

TEST_CASE("a matrix that cannot be factorised is named") {
  const Tensor a = sg::stack({matrix({2, 0, 0, 1}), matrix({1, 2, 2, 4})}).requires_grad_();
  CHECK_ERROR(linalg::inv(a), "linalg::inv: matrix 1 of [2, 2, 2] is singular");
  CHECK_ERROR(linalg::solve(a, zeros(2)), "linalg::solve: matrix 1");
  CHECK_ERROR(linalg::cholesky(a), "matrix 1 of [2, 2, 2] is not positive definite");
  CHECK_ERROR(linalg::cholesky(matrix({NAN, 0, 0, 1})), "is not positive definite");
  const linalg::SignedLog determinant = linalg::slogdet(a);
  CHECK(determinant.sign.to_vector<double>() == std::vector<double>{1, 0});
  CHECK(determinant.logabsdet[1].item<double>() == -INFINITY);
  CHECK_ERROR(determinant.logabsdet.sum().backward(), "the derivative of linalg::slogdet");
  CHECK_ERROR(linalg::inv(zeros({2, 3})), "[2, 3] has no square matrices");
  CHECK_ERROR(linalg::solve(a, zeros(3)), "a right-hand side of [3]");
}

TEST_CASE("equal eigenvalues have a first derivative") {
  const Tensor a = sg::eye(3).requires_grad_();
  CHECK(distance(sg::grad(linalg::eigh(a).eigenvalues.sum(), {a})[0], sg::eye(3)) == 0);
}
