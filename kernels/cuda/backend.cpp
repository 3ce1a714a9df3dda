#include "shardgrad/kernels/cuda/backend.h"

namespace shardgrad::detail::cuda {
namespace {

Library loaded_by{};

}  // namespace

const Library& library() { return loaded_by; }

const Traits& CudaBackend::traits() const {
  static const Traits own{.takes_bfloat16 = true,
                          .multiplies_bfloat16 = true,
                          .has_affine = true,
                          .batches = true,
                          .recomputes_elementwise = false,
                          .threaded = false,
                          .row_alignment = 16,
                          .tile_elements = 1 << 23,
                          .rule_elements = 1 << 22,
                          .product_block_bytes = 256 << 20};
  return own;
}

Backend* shardgrad_cuda_backend(const Library& library) {
  loaded_by = library;
  return new CudaBackend;
}

}  // namespace shardgrad::detail::cuda
