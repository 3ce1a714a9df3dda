#include "shardgrad/sharding/policy/grouping.h"

#include <algorithm>
#include <numeric>
#include <string>
#include <unordered_map>
#include <unordered_set>

namespace shardgrad::detail {
namespace {

using Group = std::vector<std::size_t>;

struct Former {
  std::span<const NamedSize> parameters;
  std::size_t unit_bytes;
  std::vector<Group> units;

  /// The children of a subtree whose names share `prefix` characters, with their own prefixes.
  std::vector<std::pair<Group, std::size_t>> children(const Group& tree, std::size_t prefix) const {
    std::vector<std::pair<Group, std::size_t>> found;
    std::unordered_map<std::string_view, std::size_t> by_name;
    for (const std::size_t i : tree) {
      const std::string_view name = parameters[i].name;
      const std::size_t dot = name.find('.', prefix);
      // The dot is part of a branch's label, so that a leaf is always a child of its own.
      const std::string_view label = dot == std::string_view::npos ? name : name.substr(0, dot + 1);
      const auto [place, is_new] = by_name.try_emplace(label, found.size());
      if (is_new) found.emplace_back(Group{}, label.size());
      found[place->second].first.push_back(i);
    }
    return found;
  }

  void divide(const Group& tree, std::size_t prefix) {
    std::size_t room = 0;
    for (const auto& [child, child_prefix] : children(tree, prefix)) {
      std::size_t bytes = 0;
      for (const std::size_t i : child) bytes += std::max<std::size_t>(parameters[i].bytes, 1);
      if (bytes <= room) {
        units.back().insert(units.back().end(), child.begin(), child.end());
        room -= bytes;
      } else if (bytes <= unit_bytes || child.size() == 1) {
        units.push_back(child);
        room = unit_bytes - std::min(bytes, unit_bytes);
      } else {
        divide(child, child_prefix);
        room = 0;
      }
    }
  }
};

/// The parts of a dotted name that are numbers, or else its last run of digits.
std::string layer_of(std::string_view name) {
  constexpr std::string_view kDigits = "0123456789";
  std::string numbers;
  for (std::string_view rest = name; !rest.empty();) {
    const std::string_view part = rest.substr(0, rest.find('.'));
    if (!part.empty() && part.find_first_not_of(kDigits) == std::string_view::npos) {
      numbers.append(part).push_back('.');
    }
    rest.remove_prefix(std::min(part.size() + 1, rest.size()));
  }
  if (!numbers.empty()) return numbers;
  const std::string_view head = name.substr(0, name.find_last_of(kDigits) + 1);
  return std::string(head.substr(head.find_last_not_of(kDigits) + 1));
}

}  // namespace

std::vector<Group> form_units(std::span<const NamedSize> parameters, std::size_t unit_bytes) {
  Group all(parameters.size());
  std::iota(all.begin(), all.end(), 0);
  Former former{parameters, unit_bytes, {}};
  former.divide(all, 0);
  return std::move(former.units);
}

std::size_t bytes_side_by_side(std::span<const Grouped> units) {
  std::unordered_map<std::string, std::size_t> bytes_of_layer;
  std::size_t most = 0;
  for (const auto& [names, bytes] : units) {
    std::unordered_set<std::string> layers;
    for (const std::string_view name : names) layers.insert(layer_of(name));
    layers.erase("");
    if (layers.size() < 2) continue;
    for (const std::string& layer : layers) most = std::max(most, bytes_of_layer[layer] += bytes);
  }
  return most;
}

std::size_t bytes_of_largest(std::span<const Grouped> units, std::size_t count) {
  std::vector<std::size_t> sizes;
  sizes.reserve(units.size());
  for (const Grouped& unit : units) sizes.push_back(unit.bytes);
  std::sort(sizes.rbegin(), sizes.rend());
  sizes.resize(count);
  return std::accumulate(sizes.begin(), sizes.end(), std::size_t{0});
}

}  // namespace shardgrad::detail
