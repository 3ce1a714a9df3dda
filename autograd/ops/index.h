#pragma once

#include "shardgrad/autograd/tensor.h"

/// \file
/// Picking and adding by int64 indices. An index out of range throws.

namespace shardgrad {

/// The slices of x along `dim` that a vector of indices names.
Tensor index_select(const Tensor& x, std::int64_t dim, const Tensor& index);
/// x, with slice i of `source` along `dim` added to slice `index[i]`.
Tensor index_add(const Tensor& x, std::int64_t dim, const Tensor& index, const Tensor& source);
/// For dim 1: out[i][j] = x[i][index[i][j]].
Tensor gather(const Tensor& x, std::int64_t dim, const Tensor& index);
/// For dim 1: x, with source[i][j] added to x[i][index[i][j]].
Tensor scatter_add(const Tensor& x, std::int64_t dim, const Tensor& index, const Tensor& source);
/// How `scatter_reduce` combines the values for one place.
enum class ScatterReduction : std::uint8_t { Sum, Prod, Mean, Max, Min };
/// `scatter_add`, with any reduction. Unless `include_self`, an element of x counts only if nothing
/// comes to its place. Ties share the gradient, and that of a product is exact at zeros too.
///
/// For the features of a graph's edges, `expand` the indices: they then move whole rows.
Tensor scatter_reduce(const Tensor& x, std::int64_t dim, const Tensor& index, const Tensor& source,
                      ScatterReduction reduction, bool include_self = true);
/// `gather`, where x and the indices broadcast along the other dimensions. With no `dim`, both are
/// flattened. A negative index counts from the end.
Tensor take_along_dim(const Tensor& x, const Tensor& index, std::optional<std::int64_t> dim = {});
/// x, with slice i of `source` along `dim` in place of slice `index[i]`. Of several the last wins.
Tensor index_copy(const Tensor& x, std::int64_t dim, const Tensor& index, const Tensor& source);
/// The rows of `weight` that indices of any shape name.
Tensor embedding(const Tensor& index, const Tensor& weight);
/// int64 rows of [..., num_classes] with a 1 at each index. By default the largest is the last.
Tensor one_hot(const Tensor& index, std::optional<std::int64_t> num_classes = {});

/// For dim 1: x, with source[i][j] in place of x[i][index[i][j]]. The source may be a number. Of
/// several values for one place, the last wins, and alone gets a gradient.
Tensor scatter(const Tensor& x, std::int64_t dim, const Tensor& index, const Operand& source);
/// x, after Python's `x[indices[0], indices[1], ...] = values`, or if `accumulate` after `+=`.
/// Each index is int64, and may count from the end, or is a bool mask. Of several values for one
/// place the last wins, or all are added.
Tensor index_put(const Tensor& x, const std::vector<Tensor>& indices, const Operand& values,
                 bool accumulate = false);
/// The elements of x where the bool `mask` holds, as a vector. Both broadcast.
Tensor masked_select(const Tensor& x, const Tensor& mask);

}  // namespace shardgrad
