#pragma once

#include "shardgrad/kernels/cuda/backend.h"
#include "shardgrad/kernels/interface/images.h"

namespace shardgrad::detail::cuda {

class CudaImages final : public ImageKernels {
 public:
#ifdef SHARDGRAD_HAS_CUDNN
  bool convolves(Device device) override;
  bool convolve(Stream stream, const ConvolutionCall& call) override;
#endif
  void unfold(Stream stream, const Window& window, Span images, Span columns) override;
  void fold(Stream stream, const Window& window, Span columns, Span images) override;
  void pool(Stream stream, Pooler kind, const Pooling& pooling, Span in, Span out) override;
  void unpool(Stream stream, const Pooling& pooling, Span winners, Span values,
              Total pixels) override;

  std::int64_t batch_norm_parts(Axis axis, DType dtype) const override;
  void batch_norm_sums(Stream stream, const BatchNormCall& call) override;
  void batch_norm(Stream stream, const BatchNormCall& call) override;
  void follow_batch(Stream stream, const RunningCall& call) override;
};

}  // namespace shardgrad::detail::cuda
