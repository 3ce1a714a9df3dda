#pragma once

#include "shardgrad/autograd/tensor.h"

/// \file
/// Ops that find positions. Equal values keep their order, and a NaN is the largest value.

namespace shardgrad {

/// The int64 positions that sort x along `dim`.
Tensor argsort(const Tensor& x, std::int64_t dim = -1, bool descending = false);

/// What `topk` gives.
struct TopK {
  Tensor values;   ///< In order, the most extreme first. They are differentiable.
  Tensor indices;  ///< Where they came from.
};

/// The k largest, or smallest, elements along `dim`.
TopK topk(const Tensor& x, std::int64_t k, std::int64_t dim = -1, bool largest = true);

/// The int64 coordinates of the elements that are not zero, as [count, x.dim()] in row-major order.
Tensor nonzero(const Tensor& x);

}  // namespace shardgrad
