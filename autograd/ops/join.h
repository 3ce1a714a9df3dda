#pragma once

#include "shardgrad/autograd/tensor.h"

namespace shardgrad {

/// Joins tensors along a dimension that they have. An empty vector joins any.
Tensor cat(const std::vector<Tensor>& tensors, std::int64_t dim = 0);
/// Joins tensors of one shape along a new dimension.
Tensor stack(const std::vector<Tensor>& tensors, std::int64_t dim = 0);
/// Views of `size` indices each along a dimension; the last may be shorter.
std::vector<Tensor> split(const Tensor& x, std::int64_t size, std::int64_t dim = 0);
/// `split` into at most `chunks` views, of the least size that allows it.
std::vector<Tensor> chunk(const Tensor& x, std::int64_t chunks, std::int64_t dim = 0);
/// Views of the given sizes, which add up to that of the dimension.
std::vector<Tensor> split_with_sizes(const Tensor& x, const std::vector<std::int64_t>& sizes,
                                     std::int64_t dim = 0);

}  // namespace shardgrad
