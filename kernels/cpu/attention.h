#pragma once

#include "shardgrad/kernels/cpu/cpu_backend.h"
#include "shardgrad/kernels/interface/attention.h"

namespace shardgrad::detail::cpu {

class CpuAttention final : public AttentionKernels {
 public:
  void forward(Stream, const AttentionCall& call, const Heads& out) override;
  void backward(Stream, const AttentionCall& call, const Heads& g,
                const HeadGradients& out) override;
  void dropout(Stream, const AttentionShape& shape, const AttentionBlock& block, Span out) override;
};

}  // namespace shardgrad::detail::cpu
