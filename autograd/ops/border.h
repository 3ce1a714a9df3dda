#pragma once

#include "shardgrad/autograd/tensor.h"

/// \file
/// Constants round a tensor, or in a corner of it.

namespace shardgrad {

/// Adds `value` before and after the last dimensions. `widths` has a pair for each, the last
/// dimension's first, as {left, right, top, bottom}. A negative width crops.
Tensor pad(const Tensor& x, const std::vector<std::int64_t>& widths, Scalar value = 0);

/// The matrices of the last two dimensions, with zeros where column − row > `diagonal`.
Tensor tril(const Tensor& x, std::int64_t diagonal = 0);

/// The matrices of the last two dimensions, with zeros where column − row < `diagonal`.
Tensor triu(const Tensor& x, std::int64_t diagonal = 0);

}  // namespace shardgrad
