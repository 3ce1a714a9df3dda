#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <type_traits>

#include "shardgrad/runtime/error.h"

namespace shardgrad {

/// The type of a tensor's elements.
enum class DType : std::uint8_t { Bool, Int64, BFloat16, Float32, Float64 };

namespace detail {

/// All that depends on a type alone.
struct DTypeTraits {
  const char* name;
  std::size_t size;
  bool floating;
  /// Of two types, an op's result takes the one that ranks higher.
  int promotion_rank;
  /// The type in which sums and gradients are kept.
  DType widened;
};

/// The table of types. The compiler warns of one that has no row.
constexpr DTypeTraits traits_of(DType dtype) {
  switch (dtype) {
    case DType::Bool:
      return {"bool", 1, false, 0, DType::Bool};
    case DType::Int64:
      return {"int64", 8, false, 1, DType::Int64};
    case DType::BFloat16:
      return {"bfloat16", 2, true, 2, DType::Float32};
    case DType::Float32:
      return {"float32", 4, true, 3, DType::Float32};
    case DType::Float64:
      return {"float64", 8, true, 4, DType::Float64};
  }
  throw Error("a DType holds a number that is none of its enumerators");
}

}  // namespace detail

/// PyTorch's name for the type, such as "float32".
std::string to_string(DType dtype);

/// Whether tensors of this type can have gradients.
constexpr bool is_floating(DType dtype) { return detail::traits_of(dtype).floating; }

/// The bytes that one element takes.
constexpr std::size_t element_size(DType dtype) { return detail::traits_of(dtype).size; }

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
constexpr DType widened(DType dtype) { return traits_of(dtype).widened; }

/// The type of a result that has operands of both types.
constexpr DType promote(DType a, DType b) {
  return traits_of(a).promotion_rank < traits_of(b).promotion_rank ? b : a;
}

}  // namespace detail
}  // namespace shardgrad
