#pragma once

#include <span>
#include <vector>

#include "shardgrad/autograd/engine/record.h"
#include "shardgrad/autograd/forward/level.h"

namespace shardgrad::detail {

/// Gives an op's results their tangents, at each level that flows.
void push_tangents(const Op& op);

/// The tangent of each result, from that of each input. An undefined one stands for zeros.
std::vector<Tensor> tangents_of(const Op& op, std::span<const Tensor> tangents);

/// For a Laplacian's level, where a tangent has first derivatives and a sum of second ones.
std::vector<Tangent> laplacians_of(const Op& op, const Level& level);

}  // namespace shardgrad::detail
