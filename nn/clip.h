#pragma once

#include "shardgrad/autograd/parameters.h"

namespace shardgrad::nn {

/// Options of `clip_grad_norm_`.
struct ClipOptions {
  /// Throws if the norm is infinite or NaN, on every rank, and leaves the gradients as they are.
  bool error_if_nonfinite = false;
};

/// Scales the gradients so that their joint Euclidean norm is at most `max_norm`, and returns the
/// norm that they had. On sharded parameters it is a meeting, and gathers nothing.
Tensor clip_grad_norm_(const Parameters& parameters, double max_norm, ClipOptions options = {});

}  // namespace shardgrad::nn
