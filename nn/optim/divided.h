#pragma once

#include <span>

#include "shardgrad/autograd/engine/tensor_impl.h"
#include "shardgrad/runtime/language/function_ref.h"

namespace shardgrad::detail {

/// Computes a function of each whole tensor on one rank only, sharing out their costs evenly.
///
/// A result has the shape of its tensor, and is sharded like its model, which is a parameter. For
/// sharded tensors this is a meeting, and it throws on all ranks or on none.
std::vector<Tensor> compute_divided(
    const char* op, std::vector<Tensor> tensors, const std::vector<Array>& models,
    std::span<const double> costs,
    FunctionRef<Tensor(std::size_t i, const Tensor& whole)> function);

}  // namespace shardgrad::detail
