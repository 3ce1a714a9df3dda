#pragma once

#include <deque>

#include "shardgrad/autograd/parameters.h"

namespace shardgrad::detail {

/// What L-BFGS has learned about the curvature of the loss. Its vectors are never written once they
/// are here, so a copy is a snapshot.
struct Curvature {
  /// A past step, and how the gradient changed over it.
  struct Memory {
    Parameters step, change;
    double curvature;  ///< Their inner product.
  };

  /// Learns from the gradient at the end of the last step, and keeps the `most` latest memories.
  void remember(const Parameters& gradient, std::size_t most);
  /// Minus the gradient, times the estimate of the inverse Hessian.
  Parameters direction(const Parameters& gradient) const;
  /// The same, in vectors of its own.
  Curvature clone() const;

  Parameters trained{};
  std::deque<Memory> history{};
  /// How many memories there have been, those that were dropped included.
  std::int64_t memories = 0;
  double scale = 1;
  Parameters last_gradient{}, last_step{};  ///< Empty before the first iteration.
};

inline double inner(const Parameters& a, const Parameters& b) { return a.dot(b).item<double>(); }

/// A new vector.
Parameters scaled(const Parameters& vector, double factor);

}  // namespace shardgrad::detail
