#pragma once

#include "shardgrad/autograd/ops/random.h"

/// \file
/// Random choices.

namespace shardgrad {

/// The integers from 0 to n − 1, in a random order.
Tensor randperm(std::int64_t n, const RandomOptions& options = {});

/// 1 with each element's probability, and else 0, in the type of the probabilities.
Tensor bernoulli(const Tensor& probabilities, Generator* generator = nullptr);

/// Options of `multinomial`.
struct MultinomialOptions {
  bool replacement = false;        ///< Whether a class may be drawn again.
  Generator* generator = nullptr;  ///< By default one that differs from rank to rank.
};

/// int64 classes of [..., num_samples], drawn in proportion to weights of [..., classes].
Tensor multinomial(const Tensor& weights, std::int64_t num_samples,
                   const MultinomialOptions& options = {});

}  // namespace shardgrad
