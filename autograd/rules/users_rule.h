#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "shardgrad/autograd/rules/sections.h"

namespace shardgrad::detail {

/// `map_sections`, for a rule that may be any code. It gets vectors, and may write to them in
/// place. Its random numbers follow from the seed. It throws if the rule is not elementwise, or
/// gives other values when a derivative calls it again.
std::vector<Bundle> map_users_rule(const Meeting& meeting, std::uint64_t seed,
                                   std::function<Bundle(std::size_t bundle, const Bundle&)> rule,
                                   const std::vector<Bundle>& bundles,
                                   const std::vector<Tensor>& numbers);

}  // namespace shardgrad::detail
