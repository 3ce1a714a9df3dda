#pragma once

#include <string_view>

#include "shardgrad/autograd/tensor.h"

/// \file
/// Sums of products in Einstein's notation.

namespace shardgrad {

/// Multiplies the operands and sums over the letters that the result lacks.
///
///     sg::einsum("bij,bjk->bik", {a, b})
///
/// A letter that comes twice in an operand takes a diagonal, "..." stands for any dimensions, and
/// a size of 1 broadcasts. Without "->", the result has the "..." and then the letters that come
/// once, in alphabetical order with capitals first.
///
/// It takes up to 64 operands of one floating type. They are multiplied as matrices, two at a time:
/// always the two that give the smallest tensor.
Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands);

}  // namespace shardgrad
