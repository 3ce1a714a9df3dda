#pragma once

#include <functional>

#include "shardgrad/autograd/parameters.h"

namespace shardgrad {

/// Changes tensors in place, element by element, by a rule that is written in ordinary ops.
///
///     sg::update_elementwise({average}, {model.parameters()}, [](const auto& t) {
///       t[0].copy_(sg::maximum(0.99 * t[0], t[1].abs()));
///     });
///
/// All the sets have the same names and shapes, and are sharded in the same way. The rule gets a
/// vector for each target and then for each operand, with the same block of this rank's elements of
/// each. An undefined operand counts as zeros, and what the rule writes to an operand is dropped.
///
/// It gathers nothing and records nothing. On sharded tensors it is a meeting. If the rule throws
/// on any rank, nothing changes on any. For that it is first tried on copies of blocks, so it
/// must do the same when it is called again. It throws if the rule uses a sharded tensor, writes to
/// another tensor, or is not elementwise.
void update_elementwise(const std::vector<Parameters>& targets,
                        const std::vector<Parameters>& operands,
                        const std::function<void(const std::vector<Tensor>& block)>& rule);

/// From a vector for each operand, and then the numbers, to a vector for each result.
using ElementwiseRule = std::function<std::vector<Tensor>(const std::vector<Tensor>& block)>;

/// The recorded form of `update_elementwise`: it changes nothing, and gives a new set for each of
/// the rule's results, sharded as the operands are and differentiable to any order.
///
///     const sg::Parameters stepped = sg::map_elementwise({p, g}, {lr}, [](const auto& t) {
///       return std::vector{t[0] - t[2] * sg::tanh(t[1])};
///     })[0];
///
/// The numbers are tensors of one element, the same on every rank. Give the rule any tensor that is
/// differentiated in this way, and not by a capture. The rule is kept, since derivatives call it
/// again, so capture by value. It may write to its vectors, and there `sqrt` has a slope of 0 at 0.
/// Its random numbers come from the generator that all ranks share.
std::vector<Parameters> map_elementwise(const std::vector<Parameters>& operands,
                                        const std::vector<Tensor>& numbers, ElementwiseRule rule);

}  // namespace shardgrad
