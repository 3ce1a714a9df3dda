#pragma once

#include "shardgrad/kernels/interface/backend.h"
#include "shardgrad/runtime/cuda/module.h"

namespace shardgrad::detail::cuda {

/// What the kernels need of the library that loaded them.
struct Library {
  /// Memory from the caching allocator. It may be dropped as soon as its kernels are enqueued.
  std::shared_ptr<std::byte> (*allocate)(Device device, std::size_t bytes);
  bool (*allow_tf32)();
  void (*warn)(std::string_view cause, const std::string& message);
};

extern "C" [[gnu::visibility("default")]] Backend* shardgrad_cuda_backend(const Library& library);

}  // namespace shardgrad::detail::cuda
