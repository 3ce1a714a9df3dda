#pragma once

#include "shardgrad/autograd/parameters.h"
#include "shardgrad/autograd/tensor.h"

/// \file
/// The gradients of single samples, with no copy of the model for each.
///
/// `losses` is a vector, with the loss of each of this rank's samples. The samples must stay apart
/// in its graph: both functions throw at an op that may mix them, such as batch norm in training,
/// or a `Function`. Frozen parameters do not count. The results have no graph.
namespace shardgrad {

/// The Euclidean norm of each sample's gradient, over all the parameters. It keeps the graph, and
/// is no meeting.
Tensor per_sample_norms(const Tensor& losses, const Parameters& parameters);

/// The sum of the samples' gradients, each scaled down to a norm of at most `max_norm`. It frees
/// the graph. For sharded parameters it is a meeting, sums over the samples of all ranks, and gives
/// a sharded result. A parameter that no loss depends on has an undefined part.
Parameters clipped_grad_sum(const Tensor& losses, const Parameters& parameters, double max_norm);

}  // namespace shardgrad
