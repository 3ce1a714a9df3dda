#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "shardgrad/autograd/tensor.h"
#include "shardgrad/runtime/ranks/meeting.h"

/// Elementwise ops on sharded tensors that give sharded results. Each rank computes its own
/// sections. The op's derivative and its tangent are such ops too, which gives every order.
namespace shardgrad::detail {

/// Tensors of one shape, any of which may be undefined.
using Bundle = std::vector<Tensor>;

struct SectionRule {
  /// What a call of the rule is for.
  struct Place {
    std::size_t bundle;
    /// Which of this rank's blocks of it, or `kWhole` if the tensors are not sharded alike.
    std::int64_t block;
  };
  static constexpr std::int64_t kWhole = -1;

  /// From a block of each tensor of a bundle, and then the numbers, to a block of each result. It
  /// is made of differentiable ops.
  std::function<Bundle(Place place, const Bundle& operands)> apply;
  /// Whether its derivative needs the values of no operand.
  bool linear = false;
  /// How many of its last results are not blocks, but terms of sums over all elements.
  std::size_t totals = 0;
};

/// The rule's results for each bundle. Those of one whose tensors are sharded alike are sharded so
/// too, and then it is a meeting, at which the `numbers`, of no dimensions, must be the same on all
/// ranks. The rule gets any other bundle whole. One with no tensor has no results.
std::vector<Bundle> map_sections(const Meeting& meeting, const SectionRule& rule,
                                 const std::vector<Bundle>& bundles,
                                 const std::vector<Tensor>& numbers = {});

/// The sum of each bundle's tensors, which is the tensor itself if there is only one.
std::vector<Tensor> sum_sections(std::vector<Bundle> bundles);

}  // namespace shardgrad::detail
