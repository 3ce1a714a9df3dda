#pragma once

#include "shardgrad/autograd/generator.h"
#include "shardgrad/autograd/tensor.h"

namespace shardgrad {

/// What a random tensor is made of, where, and from which generator.
struct RandomOptions {
  std::optional<DType> dtype{};    ///< By default `default_dtype()`, or int64 for integers.
  std::optional<Device> device{};  ///< By default `default_device()`.
  bool requires_grad = false;      ///< Whether ops on it are recorded.
  Generator* generator = nullptr;  ///< By default one that differs from rank to rank.
};

/// Uniform values in [0, 1).
Tensor rand(const Dims& shape, const RandomOptions& options = {});
/// Standard normal values.
Tensor randn(const Dims& shape, const RandomOptions& options = {});
/// Uniform integers in [low, high).
Tensor randint(std::int64_t low, std::int64_t high, const Dims& shape,
               const RandomOptions& options = {});
/// `rand` in the shape of `x` and, unless the options say otherwise, its type and device.
Tensor rand_like(const Tensor& x, const RandomOptions& options = {});
/// `randn` in the shape of `x` and, unless the options say otherwise, its type and device.
Tensor randn_like(const Tensor& x, const RandomOptions& options = {});
/// In training, zeroes each element with probability `p` and scales the rest by 1 / (1 − p).
Tensor dropout(const Tensor& x, double p = 0.5, bool training = true);

}  // namespace shardgrad
