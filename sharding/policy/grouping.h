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

/// A unit, as the default budgets see it.
struct Grouped {
  std::vector<std::string_view> names;
  std::size_t bytes;
};

/// The bytes of the units that one layer may need at once, if names such as "q.0", "k.0" and "v.0"
/// spread it over units that hold other layers too. A name's numbers are taken for its layer.
std::size_t bytes_side_by_side(std::span<const Grouped> units);

/// The bytes of the `count` largest units.
std::size_t bytes_of_largest(std::span<const Grouped> units, std::size_t count);

}  // namespace shardgrad::detail
