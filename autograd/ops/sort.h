#pragma once

#include "shardgrad/autograd/tensor.h"

/// \file
/// Ops that find positions. Equal values keep their order, and a NaN is the largest value.

namespace shardgrad {

/// The int64 positions that sort x along `dim`.
Tensor argsort(const Tensor& x, std::int64_t dim = -1, bool descending = false);

/// What `topk`, `sort`, `max` and `min` give.
struct TopK {
  Tensor values;   ///< They are differentiable.
  Tensor indices;  ///< Where they came from.
};

/// The k largest, or smallest, elements along `dim`, the most extreme first.
TopK topk(const Tensor& x, std::int64_t k, std::int64_t dim = -1, bool largest = true);

/// The int64 coordinates of the elements that are not zero, as [count, x.dim()] in row-major order.
Tensor nonzero(const Tensor& x);

/// The elements in order along `dim`.
TopK sort(const Tensor& x, std::int64_t dim = -1, bool descending = false);
/// The first largest element along `dim`, which alone takes the gradient.
TopK max(const Tensor& x, std::int64_t dim, bool keepdim = false);
/// The first smallest element along `dim`, or the first NaN, which alone takes the gradient.
TopK min(const Tensor& x, std::int64_t dim, bool keepdim = false);

/// The middle element along `dim`, or the lower of two, or a NaN if there is one.
TopK median(const Tensor& x, std::int64_t dim, bool keepdim = false);
/// The same of all elements. Ties share its gradient.
Tensor median(const Tensor& x);

}  // namespace shardgrad
