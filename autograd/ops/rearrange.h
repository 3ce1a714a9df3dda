#pragma once

#include "shardgrad/autograd/tensor.h"

/// \file
/// The same elements in another order, or several times over.

namespace shardgrad {

/// The order of the dimensions of `meshgrid`.
enum class Indexing : std::uint8_t {
  IJ,  ///< That of the vectors.
  XY,  ///< The same with the first two swapped, as in a picture.
};

/// A copy that is reversed along `dims`.
Tensor flip(const Tensor& x, const Dims& dims);
/// A copy that is moved forward by a shift along each of `dims`, with what falls off the end at
/// the start. With no `dims`, the elements move as one row.
Tensor roll(const Tensor& x, const Dims& shifts, const Dims& dims = {});
/// x laid end to end so many times along each dimension. Extra repeats add leading dimensions.
Tensor repeat(const Tensor& x, const Dims& repeats);
/// Each slice along `dim`, or each element of the flattened tensor, several times in a row.
/// `repeats` is one integer, or an int64 vector with one for each slice.
Tensor repeat_interleave(const Tensor& x, const Operand& repeats,
                         std::optional<std::int64_t> dim = {});
/// A view of each index of a dimension, which is dropped.
std::vector<Tensor> unbind(const Tensor& x, std::int64_t dim = 0);
/// Views that give each vector's value at every point of the grid that they span.
std::vector<Tensor> meshgrid(const std::vector<Tensor>& vectors, Indexing indexing = Indexing::IJ);

/// A view of the elements whose index in `dim2` is `offset` more than that in `dim1`, as a last
/// dimension in place of those two.
Tensor diagonal(const Tensor& x, std::int64_t offset = 0, std::int64_t dim1 = 0,
                std::int64_t dim2 = 1);
/// A copy of a matrix's diagonal, or a square matrix that has a vector as that diagonal.
Tensor diag(const Tensor& x, std::int64_t offset = 0);
/// Zeros in which `diagonal`, with these arguments, finds x.
Tensor diag_embed(const Tensor& x, std::int64_t offset = 0, std::int64_t dim1 = -2,
                  std::int64_t dim2 = -1);
/// The sum of a matrix's diagonal.
Tensor trace(const Tensor& x);

/// A copy of the windows of `size` that start `step` apart along `dim`. That dimension then counts
/// the windows, and a new last one has their elements.
Tensor unfold(const Tensor& x, std::int64_t dim, std::int64_t size, std::int64_t step);

}  // namespace shardgrad
