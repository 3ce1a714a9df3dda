#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>
#include <span>
#include <vector>

#include "shardgrad/build_name.h"
#include "shardgrad/runtime/cuda/module.h"
#include "shardgrad/runtime/memory.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

const char* chosen_module() {
  const char* path = std::getenv("SHARDGRAD_CUDA_MODULE");
  return path != nullptr && *path != '\0' ? path : nullptr;
}

/// Looks along the library path of the file that holds this code. `dlopen` would take the path of
/// its caller, and under a sanitizer or profiler that is the tool.
std::string installed_module() {
  Dl_info symbol;
  void* holder = nullptr;
  Dl_serinfo size;
  if (dladdr1(reinterpret_cast<void*>(&installed_module), &symbol, &holder, RTLD_DL_LINKMAP) != 0 &&
      dlinfo(holder, RTLD_DI_SERINFOSIZE, &size) == 0) {
    std::vector<Dl_serinfo> room(size.dls_size / sizeof size + 1, size);
    dlinfo(holder, RTLD_DI_SERINFO, room.data());
    for (const Dl_serpath& folder : std::span(&room[0].dls_serpath[0], size.dls_cnt)) {
      std::string path = text("{}/{}", folder.dls_name, SHARDGRAD_CUDA_MODULE_NAME);
      if (::access(path.c_str(), R_OK) == 0) return path;
    }
  }
  return SHARDGRAD_CUDA_MODULE_NAME;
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

}  // namespace

void* cuda::find_in_module(const char* name) {
  const std::string path = chosen_module() != nullptr ? chosen_module() : installed_module();
  void* module = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* address = module != nullptr ? dlsym(module, name) : nullptr;
  if (address == nullptr) {
    fail(
        "cuda: the back end cannot be loaded ({}); add the folders of {}, cuBLAS and NCCL to "
        "LD_LIBRARY_PATH, or name the first in SHARDGRAD_CUDA_MODULE",
        dlerror(), SHARDGRAD_CUDA_MODULE_NAME);
  }
  const auto build =
      reinterpret_cast<decltype(&shardgrad_cuda_build)>(dlsym(module, "shardgrad_cuda_build"));
  const std::string_view theirs = build != nullptr ? build() : "0.1.0";
  if (theirs != SHARDGRAD_BUILD_NAME) {
    fail(
        "cuda: {} is the module of shardgrad {}, and this program has {}; build and install the "
        "two together",
        path, theirs, SHARDGRAD_BUILD_NAME);
  }
  return address;
}

int gpu_count() {
  static const int gpus = chosen_module() != nullptr ? cuda_driver().device_count() : count_gpus();
  return gpus;
}

Driver& cuda_driver() {
  static Driver* const found = reinterpret_cast<decltype(&cuda::shardgrad_cuda_driver)>(
      cuda::find_in_module("shardgrad_cuda_driver"))(empty_cache);
  return *found;
}

}  // namespace shardgrad::detail
