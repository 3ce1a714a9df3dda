#pragma once

#include <shardgrad/shardgrad.h>

#include <functional>
#include <vector>

namespace samples {

namespace sg = shardgrad;

/// An estimate of an eigenvalue.
struct Eigenvalue {
  double value;
  double residual;  ///< ‖H y − value y‖ for its unit vector y. H has an eigenvalue this near.
};

/// Lanczos's method for the top of a symmetric operator's spectrum.
///
/// Its vectors are sharded like the parameters, so every rank must make each call.
class Lanczos {
 public:
  using Operator = std::function<sg::Parameters(const sg::Parameters&)>;

  /// When its basis has `most_vectors`, it goes on from the best half of its estimates. That is a
  /// thick restart, which holds half as many vectors more for a moment.
  Lanczos(Operator product, sg::Parameters start, std::int64_t most_vectors);

  /// Takes one product. Returns false, without one, if the operator leads to no new direction.
  bool step();
  /// From the largest down.
  std::vector<Eigenvalue> estimates() const;

 private:
  void restart();

  Operator product_;
  std::int64_t most_vectors_;
  std::vector<sg::Parameters> basis_;
  std::vector<std::vector<double>> projected_;  // The lower triangle of the operator in the basis.
  sg::Parameters next_;  // The part of the last product that is outside the basis.
  double length_;        // Its norm.
  bool closed_ = false;
};

/// The eigenvalues of a symmetric matrix, from the largest down, by a dense solve.
std::vector<double> dense_eigenvalues(const sg::Tensor& symmetric);

}  // namespace samples
