#include "shardgrad/sharding/policy/sharing.h"

namespace shardgrad::detail {

Sharing::Counts Sharing::counts_of(UnitId unit) const {
  const auto found = counts_.find(unit);
  if (found == counts_.end()) return {period_};
  const Counts& counts = found->second;
  return counts.period == period_ ? counts : Counts{period_, 0, counts.now, counts.last};
}

bool Sharing::expects_last(UnitId unit) const {
  const Counts counts = counts_of(unit);
  return counts.now + 1 == counts.last && counts.last == counts.before_last;
}

bool Sharing::apart(UnitId unit, std::size_t member) const {
  const auto found = apart_.find(unit);
  return found != apart_.end() && found->second[member];
}

void Sharing::add_apart(UnitSet& units) const {
  auto entry = apart_.begin();
  for (std::size_t i = 0; i < UnitSet::kCapacity && entry != apart_.end(); ++i, ++entry) {
    units.insert({entry->first, 0});
  }
}

void Sharing::note_reduction(UnitId unit, std::span<const std::uint8_t> touched) {
  Counts counts = counts_of(unit);
  ++counts.now;
  counts_[unit] = counts;
  std::vector<bool>& members = apart_[unit];
  members.resize(touched.size());
  for (std::size_t i = 0; i < touched.size(); ++i) members[i] = members[i] || touched[i] != 0;
}

void Sharing::forget(UnitId unit) {
  counts_.erase(unit);
  apart_.erase(unit);
}

}  // namespace shardgrad::detail
