#pragma once

#include <functional>

#include "shardgrad/autograd/tensor.h"

namespace shardgrad {

/// Options of `gradcheck`.
struct GradcheckOptions {
  int order = 1;       ///< The highest derivative to check.
  double eps = 1e-6;   ///< The step of the central differences.
  double atol = 1e-5;  ///< The error that is always allowed.
  double rtol = 1e-3;  ///< The further error allowed, as a share of the difference quotient.
};

/// Compares the derivatives of f with finite differences, and throws an `Error` that gives the
/// order, the input, the element and both values at the first that is wrong.
///
///     sg::gradcheck([](const auto& x) { return my_op(x[0], x[1]); }, {a, b}, {.order = 3});
///
/// The inputs that require a gradient are checked, and must be float64. They may be sharded, and
/// are not written. Every call of f sees the same random numbers.
void gradcheck(const std::function<Tensor(const std::vector<Tensor>&)>& f,
               const std::vector<Tensor>& inputs, const GradcheckOptions& options = {});

}  // namespace shardgrad
