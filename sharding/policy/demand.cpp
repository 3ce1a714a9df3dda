#include "shardgrad/sharding/policy/demand.h"

#include <algorithm>

namespace shardgrad::detail {

void UnitSet::insert(Entry entry) {
  std::size_t at = 0;
  while (at < size_ && entries_[at].id < entry.id) ++at;
  if (at == kCapacity) return;
  if (at < size_ && entries_[at].id == entry.id) {
    entries_[at].position = std::max(entries_[at].position, entry.position);
    return;
  }
  size_ = std::min(size_ + 1, kCapacity);
  for (std::size_t i = size_ - 1; i > at; --i) entries_[i] = entries_[i - 1];
  entries_[at] = entry;
}

bool UnitSet::contains(UnitId id) const {
  return std::any_of(begin(), end(), [id](const Entry& entry) { return entry.id == id; });
}

Demand merge(const Demand& a, const Demand& b) {
  Demand merged = a.standing <= b.standing ? a : b;
  if (a.standing == b.standing) {
    for (const UnitSet::Entry& entry : b.gathers) merged.gathers.insert(entry);
    for (const UnitSet::Entry& entry : b.reductions) merged.reductions.insert(entry);
  }
  merged.flags = a.flags | b.flags;
  merged.lowest_meeting = std::min(a.lowest_meeting, b.lowest_meeting);
  merged.highest_meeting = std::max(a.highest_meeting, b.highest_meeting);
  merged.balance = a.balance + b.balance;
  merged.passes = std::max(a.passes, b.passes);
  merged.lowest_wish = std::min(a.lowest_wish, b.lowest_wish);
  merged.highest_wish = std::max(a.highest_wish, b.highest_wish);
  return merged;
}

}  // namespace shardgrad::detail
