#pragma once

#include "shardgrad/runtime/bfloat16.h"
#include "shardgrad/runtime/dtype.h"

namespace shardgrad::detail {

/// Calls `work` with a zero of the C++ type of float32 or float64.
template <class F>
void with_real(DType dtype, F&& work) {
  dtype == DType::Float32 ? work(float{}) : work(double{});
}

/// The same for the types that arithmetic happens in: float32, float64 and int64.
template <class F>
void with_number(DType dtype, F&& work) {
  dtype == DType::Int64 ? work(std::int64_t{}) : with_real(dtype, work);
}

/// The same for any dtype.
template <class F>
void with_element(DType dtype, F&& work) {
  dtype == DType::Bool       ? work(bool{})
  : dtype == DType::BFloat16 ? work(BFloat16{})
                             : with_number(dtype, work);
}

}  // namespace shardgrad::detail
