#pragma once

#include "shardgrad/autograd/tensor.h"

/// \file
/// Products, lengths and distances of vectors.

namespace shardgrad {

/// Options of `normalize`.
struct NormalizeOptions {
  double p = 2;          ///< Which norm.
  std::int64_t dim = 1;  ///< Along which the vectors lie.
  double eps = 1e-12;    ///< The least that a vector is divided by.
};

/// Options of `cosine_similarity`.
struct CosineSimilarityOptions {
  std::int64_t dim = 1;  ///< Along which the vectors lie.
  double eps = 1e-8;     ///< The least that a vector's length counts as.
};

/// The matrix of the products of each element of one vector with each of another.
Tensor outer(const Tensor& a, const Tensor& b);
/// The cross product of vectors of 3 elements along `dim`, broadcast over the rest.
Tensor cross(const Tensor& a, const Tensor& b, std::int64_t dim = -1);
/// The p-norm of the difference of each row of a, [..., m, width], and each of b, [..., n, width],
/// as [..., m, n]. At any order it holds only a block of the differences. Where two rows are equal,
/// every derivative is 0.
Tensor cdist(const Tensor& a, const Tensor& b, double p = 2);
/// x divided by its norm along a dimension.
Tensor normalize(const Tensor& x, NormalizeOptions options = {});
/// The cosine of the angle between vectors along a dimension, broadcast over the rest.
Tensor cosine_similarity(const Tensor& a, const Tensor& b, CosineSimilarityOptions options = {});

}  // namespace shardgrad
