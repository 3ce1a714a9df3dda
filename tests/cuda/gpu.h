#pragma once

#include <vector>

#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/runtime/cuda/module.h"
#include "shardgrad/runtime/memory/pins.h"
#include "tests/cuda/mocks/controls.h"
#include "tests/support/testing.h"

namespace testing {

/// The host's last GPU. Where there are several it is not the current one, so guards are tested.
inline sg::Device last_gpu() {
  return sg::Device::cuda(sg::detail::cuda_driver().device_count() - 1);
}

/// A function of the loaded module or of its libraries, or null.
template <class Function>
Function* module_function(const char* name) {
  try {
    return reinterpret_cast<Function*>(sg::detail::cuda::find_in_module(name));
  } catch (const sg::Error&) {
    return nullptr;
  }
}

inline MockCounts& mock_counts() {
  return *module_function<decltype(mocks_counts)>("mocks_counts")();
}

inline MockFaults& mock_faults() {
  return *module_function<decltype(mocks_faults)>("mocks_faults")();
}

/// How many launches the mocks see in some work.
template <class Work>
std::int64_t launches_of(Work work) {
  const std::int64_t before = mock_counts().launches;
  work();
  return mock_counts().launches - before;
}

/// How many times some work moves as many bytes as `x` has, to the nearest whole number.
template <class Work>
std::int64_t passes_over(const sg::Tensor& x, Work work) {
  struct Log {
    Log() { module_function<decltype(mocks_log_to)>("mocks_log_to")(&launches); }
    ~Log() { module_function<decltype(mocks_log_to)>("mocks_log_to")(nullptr); }
    std::vector<MockLaunch> launches;
  } log;
  work();
  std::int64_t bytes = 0;
  for (const MockLaunch& launched : log.launches) bytes += launched.bytes;
  const std::int64_t size = x.numel() * static_cast<std::int64_t>(element_size(x.dtype()));
  return (bytes + size / 2) / size;
}

/// As a host program's own call of cudaSetDevice.
inline void set_current_gpu(int index) { module_function<int(int)>("cudaSetDevice")(index); }

inline int current_gpu() {
  int index = -1;
  module_function<int(int*)>("cudaGetDevice")(&index);
  return index;
}

inline std::vector<double> values_of(const sg::detail::Array& array) {
  std::vector<double> values(array.size());
  sg::detail::download(values.data(), sg::detail::copied(array, sg::DType::Float64));
  return values;
}

inline sg::detail::Array array_of(const std::vector<double>& values, sg::DType dtype,
                                  sg::Device device) {
  const auto array = sg::detail::Array::empty("test", values.size(), sg::DType::Float64, device);
  sg::detail::upload(array, values.data());
  return sg::detail::densified(array, dtype);
}

}  // namespace testing
