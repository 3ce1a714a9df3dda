#pragma once

#include <algorithm>
#include <vector>

#include "doubles/controls.h"
#include "shardgrad/kernels/map.h"
#include "shardgrad/runtime/cuda/module.h"
#include "shardgrad/runtime/error.h"
#include "shardgrad/runtime/pins.h"

namespace shardgrad::testing {

/// The host's last GPU. Where there are several it is not the current one, so guards are tested.
inline Device last_gpu() { return Device::cuda(detail::cuda_driver().device_count() - 1); }

/// A function of the loaded module or of its libraries, or null.
template <class Function>
Function* module_function(const char* name) {
  try {
    return reinterpret_cast<Function*>(detail::cuda::find_in_module(name));
  } catch (const Error&) {
    return nullptr;
  }
}

/// As a host program's own call of cudaSetDevice.
inline void set_current_gpu(int index) { module_function<int(int)>("cudaSetDevice")(index); }

inline int current_gpu() {
  int index = -1;
  module_function<int(int*)>("cudaGetDevice")(&index);
  return index;
}

inline std::vector<double> values_of(const detail::Array& array) {
  std::vector<double> values(array.size());
  detail::download(values.data(), detail::copied(array, DType::Float64));
  return values;
}

inline detail::Array array_of(const std::vector<double>& values, DType dtype, Device device) {
  const auto array = detail::Array::empty("test", values.size(), DType::Float64, device);
  detail::upload(array, values.data());
  return detail::densified(array, dtype);
}

}  // namespace shardgrad::testing
