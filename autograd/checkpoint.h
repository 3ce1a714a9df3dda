#pragma once

#include <functional>

#include "shardgrad/autograd/tensor.h"

namespace shardgrad {

/// Calls `function(inputs)`, keeps none of its activations, and computes them again, with the
/// same random numbers, when a backward pass needs them. That saves memory at every order of
/// derivative. A captured tensor that the function writes in place is written only once.
///
///     x = sg::checkpoint(block, x);
///
/// The function is kept for that, so whatever it captures by reference must outlive the graph.
/// The backward pass throws if what the function reads has changed, so that it computes other
/// values. A GPU reports that later, at the latest when a tensor is next read or saved.
std::vector<Tensor> checkpoint(
    std::function<std::vector<Tensor>(const std::vector<Tensor>&)> function,
    std::vector<Tensor> inputs);

/// The same for one input and one result.
Tensor checkpoint(std::function<Tensor(const Tensor&)> function, const Tensor& input);

}  // namespace shardgrad
