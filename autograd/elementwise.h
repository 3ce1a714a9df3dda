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

}  // namespace shardgrad
