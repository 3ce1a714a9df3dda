#pragma once

#include "shardgrad/kernels/cpu/cpu_backend.h"
#include "shardgrad/kernels/interface/images.h"

namespace shardgrad::detail::cpu {

class CpuImages final : public ImageKernels {
 public:
  void unfold(Stream, const Window& window, Span images, Span columns) override;
  void fold(Stream, const Window& window, Span columns, Span images) override;
  void pool(Stream, Pooler kind, const Pooling& pooling, Span in, Span out) override;
};

}  // namespace shardgrad::detail::cpu
