#pragma once

#include "shardgrad/kernels/cuda/backend.h"
#include "shardgrad/kernels/interface/attention.h"

namespace shardgrad::detail::cuda {

/// Any type and width, as cuBLAS's products for a block of queries at a time.
class BlockAttention : public AttentionKernels {
 public:
  std::int64_t tile_queries(const AttentionShape& shape, std::int64_t room) const override;
  void forward(Stream stream, const AttentionCall& call) override;
  void backward(Stream stream, const AttentionCall& call, const Heads& g,
                const HeadGradients& out) override;
  void tangent(Stream stream, const AttentionCall& call, const HeadTangents& tangents,
               const HeadTotal& out) override;
  void double_backward(Stream stream, const AttentionCall& call, const Heads& g,
                       const HeadTangents& tangents, const HeadGradients& out,
                       const HeadTotal& dg) override;
  void dropout(Stream stream, const AttentionShape& shape, const AttentionBlock& block,
               Span out) override;
};

/// Kernels of our own on tensor cores, which keep the scores in registers. They take bfloat16 heads
/// up to 128 wide, and leave other calls to the blocks.
class TensorCoreAttention final : public BlockAttention {
 public:
  bool reads_output(const AttentionCall& call) const override;
  void forward(Stream stream, const AttentionCall& call) override;
  void backward(Stream stream, const AttentionCall& call, const Heads& g,
                const HeadGradients& out) override;
  void tangent(Stream stream, const AttentionCall& call, const HeadTangents& tangents,
               const HeadTotal& out) override;
  void double_backward(Stream stream, const AttentionCall& call, const Heads& g,
                       const HeadTangents& tangents, const HeadGradients& out,
                       const HeadTotal& dg) override;
};

}  // namespace shardgrad::detail::cuda
