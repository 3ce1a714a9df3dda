#pragma once

#include "shardgrad/autograd/tensor.h"

/// \file
/// Other views of the same elements, which move no data, and plain copies.

namespace shardgrad {

/// The same elements in another shape, where one size may be −1. A copy only if it has to be.
Tensor reshape(const Tensor& x, const Dims& shape);
/// Joins the dimensions from `first` to `last` into one.
Tensor flatten(const Tensor& x, std::int64_t first = 0, std::int64_t last = -1);
/// Splits a dimension into several, where one size may be −1.
Tensor unflatten(const Tensor& x, std::int64_t dim, const Dims& sizes);
/// Moves some dimensions to new places. The others keep their order.
Tensor movedim(const Tensor& x, const Dims& source, const Dims& destination);
/// Dimension i of the result is dimension `order[i]` of x.
Tensor permute(const Tensor& x, const Dims& order);
/// Swaps two dimensions.
Tensor transpose(const Tensor& x, std::int64_t a, std::int64_t b);
/// Repeats along dimensions of size 1, and new leading ones. A size of −1 stays as it is.
Tensor expand(const Tensor& x, const Dims& shape);
/// Drops those of `dims`, or of all dimensions, whose size is 1.
Tensor squeeze(const Tensor& x, const Dims& dims = {});
/// Adds a dimension of size 1.
Tensor unsqueeze(const Tensor& x, std::int64_t dim);
/// Python's `start:end:step` along a dimension. The step is positive.
Tensor slice(const Tensor& x, std::int64_t dim, std::int64_t start, std::int64_t end = INT64_MAX,
             std::int64_t step = 1);
/// One index of a dimension, which is dropped. It may count from the end.
Tensor select(const Tensor& x, std::int64_t dim, std::int64_t index);

/// A copy. That of a sharded tensor is plain.
Tensor clone(const Tensor& x);
/// x if its elements lie in row-major order, and else a copy in which they do.
Tensor contiguous(const Tensor& x);
/// x if it has this type, and else a copy that has.
Tensor to(const Tensor& x, DType dtype);
/// x if it is on this device, and else a copy that is.
Tensor to(const Tensor& x, Device device);

}  // namespace shardgrad
