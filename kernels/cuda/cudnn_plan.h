#pragma once

#include "shardgrad/kernels/cuda/cudnn_descriptor.h"
#include "shardgrad/kernels/interface/images.h"

namespace shardgrad::detail::cuda::cudnn {

/// All that the choice of a kernel depends on. It is never timed, so every run makes the same.
struct Problem {
  using Numbers = std::vector<std::int64_t>;

  Problem(const ConvolutionCall& call, bool allows_tf32);
  auto operator<=>(const Problem&) const = default;

  /// Each factor's shape and alignment. A factor's index is its id in a plan.
  std::array<Numbers, 3> shapes;
  std::array<std::int64_t, 3> alignments{};
  Numbers strides, paddings, dilations;
  ConvolutionShape::Factor wanted;
  DType dtype;
  bool adds, tf32;
};

/// Whether cuDNN can be told of a convolution.
bool expressible(const ConvolutionShape& shape);

/// The problem as cuDNN's forward, data or filter operation.
Descriptor operation_of(const Problem& problem);

struct Plan {
  /// Its status says why, if there is none.
  Descriptor kernel;
  std::int64_t workspace_bytes = 0;
};

/// The first of cuDNN's suggestions that repeats bit for bit, and computes in full precision.
Plan plan_for(cudnnHandle_t handle, const Problem& problem);

bool lacks_memory(cudnnStatus_t status);

}  // namespace shardgrad::detail::cuda::cudnn
