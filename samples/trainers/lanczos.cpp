#include "trainers/lanczos.h"

#include <Eigen/Eigenvalues>
#include <cmath>

#include "job/refuse.h"

namespace samples {
namespace {

/// Its eigenvalues ascend.
using Solver = Eigen::SelfAdjointEigenSolver<Eigen::MatrixXd>;

Solver solve(const std::vector<std::vector<double>>& lower) {
  Eigen::MatrixXd matrix = Eigen::MatrixXd::Zero(std::ssize(lower), std::ssize(lower));
  for (std::int64_t i = 0; i < matrix.rows(); ++i) {
    for (std::int64_t j = 0; j <= i; ++j) matrix(i, j) = lower[i][j];
  }
  return Solver(matrix);
}

}  // namespace

Lanczos::Lanczos(Operator product, sg::Parameters start, std::int64_t most_vectors)
    : product_(std::move(product)),
      most_vectors_(most_vectors),
      next_(std::move(start)),
      length_(next_.norm().item<double>()) {}

bool Lanczos::step() {
  if (closed_) return false;
  if (std::ssize(basis_) == most_vectors_) restart();
  next_.mul_(1 / length_);
  basis_.push_back(next_);
  next_ = product_(basis_.back());
  const auto whole = next_.norm().item<double>();
  if (!std::isfinite(whole)) refuse("a Hessian-vector product is not finite");
  // In exact arithmetic the last two would do; rounding would then bring back the others.
  std::vector<double>& row = projected_.emplace_back(basis_.size());
  for (int pass = 0; pass < 2; ++pass) {
    for (std::size_t i = 0; i < basis_.size(); ++i) {
      const auto along = next_.dot(basis_[i]).item<double>();
      next_.add_(basis_[i], -along);
      row[i] += along;
    }
  }
  length_ = next_.norm().item<double>();
  closed_ = length_ <= 1e-12 * whole;
  return true;
}

void Lanczos::restart() {
  const Solver solved = solve(projected_);
  const std::int64_t size = std::ssize(basis_);
  std::vector<sg::Parameters> best;
  projected_.clear();
  for (std::int64_t k = size - size / 2; k < size; ++k) {
    const sg::Parameters& vector = best.emplace_back(sg::zeros_like(next_));
    for (std::int64_t i = 0; i < size; ++i) vector.add_(basis_[i], solved.eigenvectors()(i, k));
    projected_.emplace_back(best.size()).back() = solved.eigenvalues()(k);
  }
  basis_ = std::move(best);
}

std::vector<Eigenvalue> Lanczos::estimates() const {
  const Solver solved = solve(projected_);
  const std::int64_t last = std::ssize(basis_) - 1;
  std::vector<Eigenvalue> found;
  for (std::int64_t k = last; k >= 0; --k) {
    found.push_back({solved.eigenvalues()(k), length_ * std::abs(solved.eigenvectors()(last, k))});
  }
  return found;
}

std::vector<double> dense_eigenvalues(const sg::Tensor& symmetric) {
  const Eigen::MatrixXd matrix = Eigen::MatrixXd::Map(symmetric.to_vector<double>().data(),
                                                      symmetric.size(0), symmetric.size(1));
  const Eigen::VectorXd ascending = Solver(matrix, Eigen::EigenvaluesOnly).eigenvalues();
  return {std::make_reverse_iterator(ascending.data() + ascending.size()),
          std::make_reverse_iterator(ascending.data())};
}

}  // namespace samples
