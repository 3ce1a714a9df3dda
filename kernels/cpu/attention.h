#pragma once

#include "shardgrad/kernels/cpu/cpu_backend.h"
#include "shardgrad/kernels/interface/attention.h"

namespace shardgrad::detail::cpu {

class CpuAttention final : public AttentionKernels {
 public:
  std::int64_t tile_queries(const AttentionShape& shape, std::int64_t room) const override;
  void forward(Stream, const AttentionCall& call) override;
  void backward(Stream, const AttentionCall& call, const Heads& g,
                const HeadGradients& out) override;
  void tangent(Stream, const AttentionCall& call, const HeadTangents& tangents,
               const HeadTotal& out) override;
  void double_backward(Stream, const AttentionCall& call, const Heads& g,
                       const HeadTangents& tangents, const HeadGradients& out,
                       const HeadTotal& dg) override;
  void dropout(Stream, const AttentionShape& shape, const AttentionBlock& block, Span out) override;
};

}  // namespace shardgrad::detail::cpu
