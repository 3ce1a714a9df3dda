#pragma once

#include "shardgrad/autograd/tensor.h"

/// \file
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
/// The p-norm, for p from 0 to infinity. It overflows or vanishes only if it does not fit its type.
/// At 0 it is 0, and so is every derivative.
Tensor norm(const Tensor& x, double p = 2, const Dims& dims = {}, bool keepdim = false);
/// log Σ eˣ, which never overflows. Over nothing but −inf it is −inf, with every derivative 0.
Tensor logsumexp(const Tensor& x, const Dims& dims = {}, bool keepdim = false);
/// Whether some element is not zero.
Tensor any(const Tensor& x, const Dims& dims = {}, bool keepdim = false);
/// Whether no element is zero.
Tensor all(const Tensor& x, const Dims& dims = {}, bool keepdim = false);

/// Options of `var` and `std`.
struct VarOptions {
  double correction = 1;  ///< Taken from the count before dividing by it.
  bool keepdim = false;   ///< Leaves the reduced dimensions at size 1.
};

/// The variance, from the distances to the mean, so that a large mean costs it no digits.
Tensor var(const Tensor& x, const Dims& dims = {}, VarOptions options = {});

/// The running sum along `dim`; int64 for bools.
Tensor cumsum(const Tensor& x, std::int64_t dim);

/// The position of the first smallest value along `dim`, or in the flattened tensor.
Tensor argmin(const Tensor& x, std::optional<std::int64_t> dim = {}, bool keepdim = false);
/// The square root of `var`. Where it is 0, so is every derivative.
Tensor std(const Tensor& x, const Dims& dims = {}, VarOptions options = {});
/// The product; int64 for bools. Its derivatives are exact at zeros too.
Tensor prod(const Tensor& x, const Dims& dims = {}, bool keepdim = false);
/// The running product along `dim`; int64 for bools. Its derivatives are exact at zeros too.
Tensor cumprod(const Tensor& x, std::int64_t dim);

/// The running `logsumexp` along `dim`.
Tensor logcumsumexp(const Tensor& x, std::int64_t dim);

}  // namespace shardgrad
