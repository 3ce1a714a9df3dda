#pragma once

#include <span>
#include <string_view>
#include <vector>

/// Which parameters share a unit.
namespace shardgrad::detail {

struct NamedSize {
  std::string_view name;
  std::size_t bytes;
};

/// Groups parameters, by their positions. It descends the tree of dotted names until a subtree
/// fits `unit_bytes`, and merges neighbouring siblings while they fit too.
std::vector<std::vector<std::size_t>> form_units(std::span<const NamedSize> parameters,
                                                 std::size_t unit_bytes);

}  // namespace shardgrad::detail
