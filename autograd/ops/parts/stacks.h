#pragma once

#include <array>

#include "shardgrad/autograd/tensor.h"

/// Products of *stacks*, which have a slab for each index of their first dimension. They make no
/// stack besides their results.
namespace shardgrad::detail {

/// Each slab times a factor of its type that broadcasts with it, and the sum of the slabs' squares.
std::array<Tensor, 2> scaled_and_squared(const Tensor& stack, const Tensor& factor);
/// Frees the first result of that op, if it was recorded. It is computed again when it is needed.
void shed_stack(const Tensor& stack);
/// The sum of the products of two stacks' slabs, which broadcast.
Tensor stack_product(const Tensor& a, const Tensor& b);

}  // namespace shardgrad::detail
