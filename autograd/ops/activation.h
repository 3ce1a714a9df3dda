#pragma once

#include "shardgrad/autograd/tensor.h"

namespace shardgrad {

/// max(x, 0), with slope 0 at 0, and 1 at NaN.
Tensor relu(const Tensor& x);
/// x where it is positive, and `negative_slope` x elsewhere.
Tensor leaky_relu(const Tensor& x, double negative_slope = 0.01);
/// The hyperbolic tangent.
Tensor tanh(const Tensor& x);
/// 1 / (1 + e⁻ˣ).
Tensor sigmoid(const Tensor& x);
/// log(1 + exp(beta x)) / beta, which never overflows.
Tensor softplus(const Tensor& x, double beta = 1);
/// x sigmoid(x).
Tensor silu(const Tensor& x);

/// Options of `gelu`.
struct GeluOptions {
  bool approximate = false;  ///< Uses GPT-2's form with tanh in place of erf.
};

/// Options of `elu`.
struct EluOptions {
  double alpha = 1;  ///< How far below 0 it levels off.
};

/// x Φ(x), where Φ is the standard normal distribution.
Tensor gelu(const Tensor& x, GeluOptions options = {});

/// x where it is positive, and alpha (eˣ − 1) elsewhere.
Tensor elu(const Tensor& x, EluOptions options = {});
/// log sigmoid(x), which never overflows.
Tensor logsigmoid(const Tensor& x);

/// x tanh(softplus(x)).
Tensor mish(const Tensor& x);
/// `elu`, with the two constants that keep a mean of 0 and a variance of 1.
Tensor selu(const Tensor& x);
/// 0 up to −3, x from 3 on, and x (x + 3) / 6 between.
Tensor hardswish(const Tensor& x);
/// `leaky_relu` with a learned slope: one, or one for each index of dimension 1.
Tensor prelu(const Tensor& x, const Tensor& weight);
/// The first half of x along `dim`, times the sigmoid of the second.
Tensor glu(const Tensor& x, std::int64_t dim = -1);

}  // namespace shardgrad
