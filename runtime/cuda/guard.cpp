// Which device is a thread's current one.

#include <cuda.h>

#include "shardgrad/runtime/cuda/gpu.h"

namespace shardgrad::detail::cuda {
namespace {

/// A function of NVIDIA's driver, which the module does not link: it loads on a host without one.
template <class Function>
Function* driver_function(const char* name) {
  void* address = nullptr;
  cudaDriverEntryPointQueryResult found = cudaDriverEntryPointSymbolNotFound;
#if CUDART_VERSION >= 12050
  cudaGetDriverEntryPointByVersion(name, &address, 12000, cudaEnableDefault, &found);
#else
  cudaGetDriverEntryPoint(name, &address, cudaEnableDefault, &found);
#endif
  return found == cudaDriverEntryPointSuccess ? reinterpret_cast<Function*>(address) : nullptr;
}

/// Whether this process uses the device. The runtime cannot say without starting to.
bool has_context(int index) {
  static auto* const device_of = driver_function<decltype(cuDeviceGet)>("cuDeviceGet");
  static auto* const state_of =
      driver_function<decltype(cuDevicePrimaryCtxGetState)>("cuDevicePrimaryCtxGetState");
  CUdevice device = 0;
  unsigned flags = 0;
  int active = 1;
  if (device_of != nullptr && state_of != nullptr && device_of(&device, index) == CUDA_SUCCESS) {
    state_of(device, &flags, &active);
  }
  return active != 0;
}

}  // namespace

DeviceGuard::DeviceGuard(Device device) : wanted_(device.index) {
  check(cudaGetDevice(&previous_), "find the current device");
  if (previous_ != wanted_) check(cudaSetDevice(wanted_), "select a device");
}

// A thread that never chose a device seems to have chosen the first. To go back there would start
// a context, of some hundred MiB, for every rank of the host.
DeviceGuard::~DeviceGuard() {
  if (previous_ != wanted_ && has_context(previous_)) cudaSetDevice(previous_);
}

}  // namespace shardgrad::detail::cuda
