#pragma once

#include "shardgrad/autograd/tensor.h"

namespace shardgrad {

/// The elements in nested brackets, and whatever else they do not show. Of more than 1,000
/// elements, only the first and last three of each dimension appear.
///
///     tensor([[ 1.5000, -2.0000],
///             [ 0.2500, 10.0000]], dtype=float64, requires_grad)
std::string to_string(const Tensor& tensor);

/// Writes `to_string(tensor)`.
std::ostream& operator<<(std::ostream& out, const Tensor& tensor);

/// Writes `to_string(dtype)`.
std::ostream& operator<<(std::ostream& out, DType dtype);

/// Writes `to_string(device)`.
std::ostream& operator<<(std::ostream& out, Device device);

}  // namespace shardgrad
