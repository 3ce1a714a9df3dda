#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <type_traits>

namespace shardgrad {

/// The type of a tensor's elements, in order of promotion.
enum class DType : std::uint8_t { Bool, Int64, BFloat16, Float32, Float64 };

/// PyTorch's name for the type, such as "float32".
std::string to_string(DType dtype);

/// Whether tensors of this type can have gradients.
constexpr bool is_floating(DType dtype) { return dtype >= DType::BFloat16; }

/// The bytes that one element takes.
constexpr std::size_t element_size(DType dtype) {
  return dtype == DType::Bool ? 1 : dtype == DType::BFloat16 ? 2 : dtype == DType::Float32 ? 4 : 8;
}

/// The type of new floating tensors and parameters: float32 unless it was set.
DType default_dtype();

/// Sets the type of new floating tensors and parameters, for the whole process.
void set_default_dtype(DType dtype);

namespace detail {

/// The type that holds values of the C++ type `T`. Every integer is held as an int64.
template <class T>
constexpr DType dtype_of() {
  static_assert(std::is_arithmetic_v<T>, "tensor elements are bools, integers, floats or doubles");
  if constexpr (std::is_same_v<T, bool>) return DType::Bool;
  if constexpr (std::is_integral_v<T>) return DType::Int64;
  return std::is_same_v<T, float> ? DType::Float32 : DType::Float64;
}

/// The type in which sums and gradients of `dtype` are kept: bfloat16 would lose them.
constexpr DType widened(DType dtype) { return dtype == DType::BFloat16 ? DType::Float32 : dtype; }

}  // namespace detail
}  // namespace shardgrad
