#pragma once

#include <vector>

#include "tests/support/testing.h"

/// Derivatives of derivatives, for comparing two ways to compute one function.
namespace testing {

using Tensors = std::vector<sg::Tensor>;
using Computation = std::function<sg::Tensor(const Tensors&)>;

inline constexpr double kMiB = 0x1p20;

/// f(x), and then for each order the gradients of a loss of the results before. The generators
/// start afresh, and the last pass is not recorded.
Tensors derivatives_to(int order, const Computation& f, const Tensors& x);

/// Checks that two computations agree in their values and their derivatives of each order to this.
void check_same_to(int order, const Computation& f, const Computation& reference, const Tensors& x,
                   double tolerance = 1e-10);

/// The MiB that f and its derivatives to this order take at their peak, beyond x. Each order
/// differentiates the sum of the squares of the one before.
double mib_to(int order, const Computation& f, const Tensors& x);

}  // namespace testing
