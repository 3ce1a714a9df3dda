#pragma once

#include "shardgrad/autograd/tensor.h"

/// Reductions over `dims`, or over all dimensions if it is empty. `keepdim` leaves them at size 1.
namespace shardgrad {

/// The sum; int64 for bools. Its error does not grow with the number of elements.
Tensor sum(const Tensor& x, const Dims& dims = {}, bool keepdim = false);
/// The mean; NaN for no elements.
Tensor mean(const Tensor& x, const Dims& dims = {}, bool keepdim = false);
/// The largest value. Ties share its gradient.
Tensor amax(const Tensor& x, const Dims& dims = {}, bool keepdim = false);
/// The smallest value. Ties share its gradient.
Tensor amin(const Tensor& x, const Dims& dims = {}, bool keepdim = false);
/// The position of the first largest value along `dim`, or in the flattened tensor.
Tensor argmax(const Tensor& x, std::optional<std::int64_t> dim = {}, bool keepdim = false);
/// The p-norm, for p from 0 to infinity. At 0 it is 0, and so is every derivative.
Tensor norm(const Tensor& x, double p = 2, const Dims& dims = {}, bool keepdim = false);

}  // namespace shardgrad
