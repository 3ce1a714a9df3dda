#pragma once

#include "shardgrad/kernels/calls/convolution.h"

/// Winograd's way to convolve with 3 × 3 filters, which multiplies 16 times where unfolding
/// does 36.
namespace shardgrad::detail::winograd {

/// Whether it can compute a convolution whose result is like `out`, and is faster there.
bool suits(const Convolution& convolution, Convolution::Factor wanted,
           const std::array<Array, 3>& factors);

/// Adds to the factor that is wanted. All are dense float32.
void add_factor(const Convolution& convolution, Convolution::Factor wanted,
                const std::array<Array, 3>& factors);

}  // namespace shardgrad::detail::winograd
