#include "shardgrad/kernels/cuda/backend.h"

namespace shardgrad::detail::cuda {
namespace {

Library loaded_by{};

}  // namespace

const Library& library() { return loaded_by; }

Backend* shardgrad_cuda_backend(const Library& library) {
  loaded_by = library;
  return new CudaBackend;
}

}  // namespace shardgrad::detail::cuda
