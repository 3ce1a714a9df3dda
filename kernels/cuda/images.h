#pragma once

#include "shardgrad/kernels/cuda/backend.h"
#include "shardgrad/kernels/interface/images.h"

namespace shardgrad::detail::cuda {

class CudaImages final : public ImageKernels {
 public:
  void unfold(Stream stream, const Window& window, Span images, Span columns) override;
  void fold(Stream stream, const Window& window, Span columns, Span images) override;
  void pool(Stream stream, Pooler kind, const Pooling& pooling, Span in, Span out) override;
};

}  // namespace shardgrad::detail::cuda
