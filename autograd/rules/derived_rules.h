#pragma once

#include <cstddef>
#include <vector>

#include "shardgrad/autograd/engine/node.h"
#include "shardgrad/autograd/rules/sections.h"

namespace shardgrad::detail {

/// A rule's operands or results lie in one list: each bundle's in turn, and then the numbers.
struct Listing {
  /// Where each bundle starts, and last where the numbers do.
  std::vector<std::size_t> starts{0};
  std::size_t size = 0;

  std::size_t bundles() const { return starts.size() - 1; }
  std::size_t size_of(std::size_t bundle) const { return starts[bundle + 1] - starts[bundle]; }
  std::size_t numbers() const { return size - starts.back(); }
  /// Where the i-th of a bundle's tensors and the numbers is.
  std::size_t position(std::size_t bundle, std::size_t i) const {
    return i < size_of(bundle) ? starts[bundle] + i : starts.back() + i - size_of(bundle);
  }
};

/// The gradient of each operand that is wanted, where those of numbers are totals. A bundle has the
/// rule's operands and then its results' cotangents, and the numbers are followed by those of its
/// totals. `types` has that of each operand, which a linear rule is not given.
SectionRule derivative_of(SectionRule rule, Listing operands, Listing results,
                          std::vector<std::optional<DType>> types, std::vector<bool> wanted);

/// The tangent of each result. A bundle has the rule's operands and then their tangents, and so
/// have the numbers.
SectionRule tangent_of(SectionRule rule, Listing operands);

}  // namespace shardgrad::detail
