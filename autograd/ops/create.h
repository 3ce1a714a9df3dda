#pragma once

#include "shardgrad/autograd/tensor.h"

namespace shardgrad {

/// What a new tensor is made of, and where.
struct TensorOptions {
  std::optional<DType> dtype{};    ///< By default that of the values, or `default_dtype()`.
  std::optional<Device> device{};  ///< By default `default_device()`.
  bool requires_grad = false;      ///< Whether ops on it are recorded.
};

namespace detail {
Tensor from_host(const void* values, std::size_t count, DType dtype, const Dims& shape,
                 const TensorOptions& options);
}

/// A copy of the values, in row-major order. Integers become int64.
template <class T>
Tensor from_vector(const std::vector<T>& values, const Dims& shape,
                   const TensorOptions& options = {}) {
  constexpr DType dtype = detail::dtype_of<T>();
  if constexpr (dtype != DType::Bool && sizeof(T) == element_size(dtype)) {
    return detail::from_host(values.data(), values.size(), dtype, shape, options);
  } else {
    using Held =
        std::conditional_t<dtype == DType::Bool, std::uint8_t,
                           std::conditional_t<dtype == DType::Int64, std::int64_t, double>>;
    const std::vector<Held> held(values.begin(), values.end());
    return detail::from_host(held.data(), held.size(), dtype, shape, options);
  }
}

/// A copy of the values, in one dimension.
template <class T>
Tensor from_vector(const std::vector<T>& values) {
  return from_vector(values, values.size());
}

/// One value everywhere. A bool or an integer gives a tensor of its own kind.
Tensor full(const Dims& shape, Scalar value, const TensorOptions& options = {});
/// Zeros.
Tensor zeros(const Dims& shape, const TensorOptions& options = {});
/// Ones.
Tensor ones(const Dims& shape, const TensorOptions& options = {});

/// One value in the shape of `x` and, unless the options say otherwise, its type and device.
Tensor full_like(const Tensor& x, Scalar value, const TensorOptions& options = {});
/// `full_like(x, 0)`.
Tensor zeros_like(const Tensor& x, const TensorOptions& options = {});
/// `full_like(x, 1)`.
Tensor ones_like(const Tensor& x, const TensorOptions& options = {});

/// From `start` in steps of `step`, up to but not including `end`; int64 if all are integers.
Tensor arange(Scalar start, Scalar end, Scalar step = 1, const TensorOptions& options = {});
/// `arange(0, end)`.
Tensor arange(Scalar end, const TensorOptions& options = {});
/// `steps` evenly spaced values from `start` to `end`, both included and exact.
Tensor linspace(double start, double end, std::int64_t steps, const TensorOptions& options = {});
/// The identity matrix of n rows.
Tensor eye(std::int64_t n, const TensorOptions& options = {});

}  // namespace shardgrad
