#pragma once

#include "shardgrad/runtime/dtype.h"
#include "shardgrad/runtime/numbers/bfloat16.h"

namespace shardgrad::detail {

/// Calls `work` with a zero of the C++ type of any dtype.
template <class F>
void with_element(DType dtype, F&& work) {
  switch (dtype) {
    case DType::Bool:
      return work(bool{});
    case DType::Int64:
      return work(std::int64_t{});
    case DType::BFloat16:
      return work(BFloat16{});
    case DType::Float32:
      return work(float{});
    case DType::Float64:
      return work(double{});
  }
  traits_of(dtype);  // throws
}

/// The same for a kernel that has only these types. Any other throws.
template <class... Types, class F>
void with_one_of(DType dtype, F&& work) {
  with_element(dtype, [&]<class T>(T zero) {
    if constexpr ((std::is_same_v<T, Types> || ...)) {
      work(zero);
    } else {
      throw Error(std::string("a kernel was given ") + traits_of(dtype).name + ", which it lacks");
    }
  });
}

template <class F>
void with_real(DType dtype, F&& work) {
  with_one_of<float, double>(dtype, work);
}

/// The types that arithmetic happens in.
template <class F>
void with_number(DType dtype, F&& work) {
  with_one_of<float, double, std::int64_t>(dtype, work);
}

}  // namespace shardgrad::detail
