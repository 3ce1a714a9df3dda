#pragma once

#include "shardgrad/runtime/dtype.h"

namespace shardgrad {

/// A number given to an op. It keeps its kind, so an integer stays exact and does not promote.
class Scalar {
 public:
  /// Zero.
  constexpr Scalar() = default;

  /// Any bool, integer or floating number.
  template <class T, class = std::enable_if_t<std::is_arithmetic_v<T>>>
  constexpr Scalar(T value) : real_(static_cast<double>(value)), dtype_(detail::dtype_of<T>()) {
    if constexpr (std::is_integral_v<T>) integer_ = static_cast<std::int64_t>(value);
  }

  /// The type that holds the number.
  constexpr DType dtype() const { return dtype_; }

  /// The number as a `T`.
  template <class T>
  constexpr T as() const {
    return is_floating(dtype_) ? static_cast<T>(real_) : static_cast<T>(integer_);
  }

 private:
  double real_ = 0;
  std::int64_t integer_ = 0;
  DType dtype_ = DType::Int64;
};

}  // namespace shardgrad
