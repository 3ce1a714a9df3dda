#include <dlfcn.h>

#include <cstdlib>

#include "shardgrad/runtime/cuda/module.h"
#include "shardgrad/runtime/ranks/transport.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

const char* chosen_module() {
  const char* path = std::getenv("SHARDGRAD_CUDA_MODULE");
  return path != nullptr && *path != '\0' ? path : nullptr;
}

Driver& module_driver() {
  static Driver* const loaded = reinterpret_cast<decltype(&cuda::shardgrad_cuda_driver)>(
      cuda::find_in_module("shardgrad_cuda_driver"))();
  return *loaded;
}

/// Asks NVIDIA's driver, whose library is far lighter than those of the module.
int count_gpus() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) fail("cuda: this host has no NVIDIA driver ({})", dlerror());
  const auto start = reinterpret_cast<int (*)(unsigned)>(dlsym(library, "cuInit"));
  const auto get_count = reinterpret_cast<int (*)(int*)>(dlsym(library, "cuDeviceGetCount"));
  if (start == nullptr || get_count == nullptr) fail("cuda: libcuda.so.1 is not NVIDIA's driver");
  int gpus = 0;
  int status = start(0);
  if (status == 0) status = get_count(&gpus);
  if (gpus == 0) {
    fail(
        "cuda: the driver finds no GPU (its status is {}); check nvidia-smi and "
        "CUDA_VISIBLE_DEVICES",
        status);
  }
  return gpus;
}

/// Counts GPUs without the module, since a job with too few of them runs on the CPU.
class LazyDriver final : public Driver {
 public:
  int device_count() const override { return gpus_; }

  std::byte* allocate(Device device, std::size_t bytes) override {
    return module_driver().allocate(device, bytes);
  }
  void free(Device device, std::byte* data, std::size_t bytes) noexcept override {
    module_driver().free(device, data, bytes);
  }
  void upload(Stream stream, std::byte* to, const void* from, std::size_t bytes) override {
    module_driver().upload(stream, to, from, bytes);
  }
  void download(Stream stream, void* to, const std::byte* from, std::size_t bytes) override {
    module_driver().download(stream, to, from, bytes);
  }
  void synchronize(Stream stream) override { module_driver().synchronize(stream); }
  std::unique_ptr<Transport> connect(Communicator& ranks, Device device) override {
    return module_driver().connect(ranks, device);
  }

 private:
  int gpus_ = count_gpus();
};

}  // namespace

void* cuda::find_in_module(const char* name) {
  const char* path = chosen_module() != nullptr ? chosen_module() : SHARDGRAD_CUDA_MODULE_NAME;
  void* module = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  void* address = module != nullptr ? dlsym(module, name) : nullptr;
  if (address == nullptr) {
    fail(
        "cuda: the back end cannot be loaded ({}); add the folders of {}, cuBLAS and NCCL to "
        "LD_LIBRARY_PATH, or name the first in SHARDGRAD_CUDA_MODULE",
        dlerror(), SHARDGRAD_CUDA_MODULE_NAME);
  }
  return address;
}

Driver& cuda_driver() {
  // Never destroyed: tensors in static objects may outlive any other static.
  static Driver* const found = chosen_module() != nullptr ? &module_driver() : new LazyDriver;
  return *found;
}

}  // namespace shardgrad::detail
