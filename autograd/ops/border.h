#pragma once

#include "shardgrad/autograd/tensor.h"

/// \file
/// Margins round a tensor, and zeros in a corner of it.

namespace shardgrad {

/// Adds `value` before and after the last dimensions. `widths` has a pair for each, the last
/// dimension's first, as {left, right, top, bottom}. A negative width crops.
Tensor pad(const Tensor& x, const std::vector<std::int64_t>& widths, Scalar value = 0);

/// The matrices of the last two dimensions, with zeros where column − row > `diagonal`.
Tensor tril(const Tensor& x, std::int64_t diagonal = 0);

/// The matrices of the last two dimensions, with zeros where column − row < `diagonal`.
Tensor triu(const Tensor& x, std::int64_t diagonal = 0);

/// `pad`, with the mirror image of what lies inside each edge. A width is less than the size.
Tensor reflection_pad(const Tensor& x, const std::vector<std::int64_t>& widths);
/// `pad`, with copies of each edge.
Tensor replication_pad(const Tensor& x, const std::vector<std::int64_t>& widths);
/// `pad`, with what lies inside the opposite edge. A width is at most the size.
Tensor circular_pad(const Tensor& x, const std::vector<std::int64_t>& widths);

}  // namespace shardgrad
