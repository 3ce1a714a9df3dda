#pragma once

#include "shardgrad/autograd/tensor.h"

namespace shardgrad {

/// eˣ / Σ eˣ along `dim`. Entries of −inf give 0, and so does a row of nothing else.
Tensor softmax(const Tensor& x, std::int64_t dim);

/// x − log Σ eˣ along `dim`.
Tensor log_softmax(const Tensor& x, std::int64_t dim);

}  // namespace shardgrad
