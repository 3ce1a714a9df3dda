#pragma once

#include "shardgrad/kernels/cpu/cpu_backend.h"
#include "shardgrad/kernels/interface/images.h"

namespace shardgrad::detail::cpu {

class CpuImages final : public ImageKernels {
 public:
  const WinogradKernels* winograd() const override;
  void unfold(Stream, const Window& window, Span images, Span columns) override;
  void fold(Stream, const Window& window, Span columns, Span images) override;
  void pool(Stream, Pooler kind, const Pooling& pooling, Span in, Span out) override;
  void unpool(Stream, const Pooling& pooling, Span winners, Span values, Total pixels) override;

  void batch_norm_sums(Stream, const BatchNormCall& call) override;
  void batch_norm(Stream, const BatchNormCall& call) override;
  void follow_batch(Stream, const RunningCall& call) override;
};

}  // namespace shardgrad::detail::cpu
