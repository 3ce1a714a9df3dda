#pragma once

#include <map>
#include <span>
#include <unordered_map>
#include <vector>

#include "shardgrad/sharding/policy/demand.h"

namespace shardgrad::detail {

/// When the replicas of a gradient *share* it: add up what their groups have summed. It follows the
/// rounds alone, so it is the same on every rank.
///
/// A reduction that stays within the groups leaves the members that it touched *apart*: the
/// gradient is then the sum of the replicas' pieces. They must share it before it is used. To
/// overlap that with the backward pass, they do so with the reduction that was the last one before
/// each of the previous two uses.
class Sharing {
 public:
  /// Whether the unit's next reduction is likely its last before the gradients are used.
  bool expects_last(UnitId unit) const;
  bool apart(UnitId unit, std::size_t member) const;
  /// Adds the units that have a member apart.
  void add_apart(UnitSet& units) const;

  /// A reduction, and for each member whether any rank had a term.
  void note_reduction(UnitId unit, std::span<const std::uint8_t> touched);
  void note_shared(UnitId unit) { apart_.erase(unit); }
  /// The gradients are used, which ends a period.
  void note_use() { ++period_; }
  void forget(UnitId unit);

 private:
  /// A unit's reductions in one period, and in the last two before it that had any.
  struct Counts {
    std::uint64_t period = 0;
    int now = 0;
    int last = 0;
    int before_last = 0;
  };

  Counts counts_of(UnitId unit) const;

  std::uint64_t period_ = 0;
  std::unordered_map<UnitId, Counts> counts_;
  std::map<UnitId, std::vector<bool>> apart_;
};

}  // namespace shardgrad::detail
