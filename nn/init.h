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

/// Uniform values of variance 2 gain² / (fan in + fan out), for a weight of [out, in, ...].
Tensor xavier_uniform_(const Tensor& weight, double gain = 1);
/// Normal values of that variance.
Tensor xavier_normal_(const Tensor& weight, double gain = 1);

/// Which way through a layer a Kaiming initialisation keeps the variance: forward, or backward.
enum class FanMode : std::uint8_t { FanIn, FanOut };

/// Options of `kaiming_uniform_` and `kaiming_normal_`.
struct KaimingOptions {
  double a = 0;  ///< The slope of the activation below 0: 0 for a ReLU, and 1 for none.
  FanMode mode = FanMode::FanIn;  ///< Which fan counts.
};

/// Uniform values of variance 2 / ((1 + a²) fan), for a weight of [out, in, ...].
Tensor kaiming_uniform_(const Tensor& weight, KaimingOptions options = {});
/// Normal values of that variance.
Tensor kaiming_normal_(const Tensor& weight, KaimingOptions options = {});

}  // namespace init
}  // namespace shardgrad::nn
