#include "shardgrad/sharding/layout.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>

namespace shardgrad::detail {
namespace {

// Tensors and sections start on cache lines.
constexpr std::int64_t kAlignment = 32;

std::int64_t round_up(std::int64_t value, std::int64_t step) {
  return (value + step - 1) / step * step;
}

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
      // The dot is part of a branch's key, so that a leaf is always a child of its own.
      const std::string_view key = dot == std::string_view::npos ? name : name.substr(0, dot + 1);
      const auto [place, is_new] = by_name.try_emplace(key, found.size());
      if (is_new) found.emplace_back(Group{}, key.size());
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

}  // namespace

std::vector<Group> form_units(std::span<const NamedSize> parameters, std::size_t unit_bytes) {
  Group all(parameters.size());
  std::iota(all.begin(), all.end(), 0);
  Former former{parameters, unit_bytes, {}};
  former.divide(all, 0);
  return std::move(former.units);
}

Layout::Layout(std::span<const std::int64_t> sizes, int ranks) : ranks_(ranks) {
  std::int64_t end = 0;
  for (const std::int64_t size : sizes) {
    const std::int64_t begin = round_up(end, kAlignment);
    end = begin + size;
    places_.push_back({begin, end});
  }
  section_ = round_up(std::max<std::int64_t>(end, 1), kAlignment * ranks) / ranks;
}

Range Layout::share(std::size_t slot, int rank) const {
  const Range whole = places_[slot];
  const auto within = [&](std::int64_t at) {
    return std::clamp<std::int64_t>(at - whole.begin, 0, whole.size());
  };
  return {within(rank * section_), within((rank + 1) * section_)};
}

}  // namespace shardgrad::detail
