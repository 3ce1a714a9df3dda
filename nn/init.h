#pragma once

#include "shardgrad/autograd/tensor.h"

namespace shardgrad::nn {

/// A new parameter, of zeros. It takes no memory until it is used, so a model that is sharded
/// straight away may be larger than a rank's memory. `init` gives it other values just as lazily.
Tensor parameter(const Dims& shape, DType dtype = default_dtype());

/// These fill a tensor, unrecorded, and return it. Random values come from the generator that all
/// ranks share, and do not depend on the number of ranks. On a sharded tensor each is a meeting.
namespace init {

/// One value.
Tensor constant_(const Tensor& tensor, double value);
/// Uniform values between `low` and `high`.
Tensor uniform_(const Tensor& tensor, double low = 0, double high = 1);
/// Normal values.
Tensor normal_(const Tensor& tensor, double mean = 0, double std = 1);

}  // namespace init
}  // namespace shardgrad::nn
