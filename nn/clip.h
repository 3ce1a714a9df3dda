#pragma once

#include "shardgrad/autograd/parameters.h"

namespace shardgrad::nn {

/// Scales the gradients so that their joint Euclidean norm is at most `max_norm`, and returns the
/// norm that they had. On sharded parameters it is a meeting, and gathers nothing.
Tensor clip_grad_norm_(const Parameters& parameters, double max_norm);

}  // namespace shardgrad::nn
