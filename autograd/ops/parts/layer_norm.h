#pragma once

#include "shardgrad/autograd/tensor.h"

namespace shardgrad::detail {

/// Layer norm over the last dimension, as one kernel. The operands have been checked.
Tensor normalise_rows(const Tensor& x, const Tensor& weight, const Tensor& bias, double eps);

}  // namespace shardgrad::detail
