#include "shardgrad/sharding/units/layout.h"

#include <algorithm>

namespace shardgrad::detail {
namespace {

// Tensors and sections start on cache lines.
constexpr std::int64_t kAlignment = 32;

std::int64_t round_up(std::int64_t value, std::int64_t step) {
  return (value + step - 1) / step * step;
}

}  // namespace

Layout::Layout(std::span<const std::int64_t> sizes, int sections, int parts) : sections_(sections) {
  std::int64_t end = 0;
  for (const std::int64_t size : sizes) {
    const std::int64_t begin = round_up(end, kAlignment);
    end = begin + size;
    places_.push_back({begin, end});
  }
  section_ = round_up(std::max<std::int64_t>(end, 1), kAlignment * sections * parts) / sections;
}

Range Layout::piece(std::size_t member, int section) const {
  const Range whole = places_[member];
  const auto within = [&](std::int64_t at) {
    return std::clamp<std::int64_t>(at - whole.begin, 0, whole.size());
  };
  return {within(section * section_), within((section + 1) * section_)};
}

}  // namespace shardgrad::detail
