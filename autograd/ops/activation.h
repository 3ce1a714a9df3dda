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

}  // namespace shardgrad
