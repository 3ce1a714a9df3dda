#pragma once

#include "shardgrad/kernels/cuda/backend.h"
#include "shardgrad/kernels/interface/attention.h"

namespace shardgrad::detail::cuda {

class CudaAttention final : public AttentionKernels {
 public:
  void forward(Stream stream, const AttentionCall& call, const Heads& out) override;
  void backward(Stream stream, const AttentionCall& call, const Heads& g,
                const HeadGradients& out) override;
  void dropout(Stream stream, const AttentionShape& shape, const AttentionBlock& block,
               Span out) override;
};

}  // namespace shardgrad::detail::cuda
