#include "shardgrad/kernels/cuda/module.h"
#include "shardgrad/runtime/memory/allocator.h"
#include "shardgrad/runtime/reporting/warn.h"

namespace shardgrad::detail {
namespace {

std::shared_ptr<std::byte> allocate(Device device, std::size_t bytes) {
  const auto buffer = std::make_shared<Buffer>(device, bytes);
  return {buffer, buffer->data()};
}

}  // namespace

Backend& cuda_backend() {
  static Backend* const loaded = reinterpret_cast<decltype(&cuda::shardgrad_cuda_backend)>(
      cuda::find_in_module("shardgrad_cuda_backend"))({allocate, allow_tf32, warn});
  return *loaded;
}

}  // namespace shardgrad::detail
