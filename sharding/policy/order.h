#pragma once

#include <unordered_map>
#include <vector>

#include "shardgrad/sharding/policy/demand.h"

namespace shardgrad::detail {

/// A rank's sense of execution order, from which come its standing and its guess at the next unit.
/// It decides only how much is moved, never what is computed.
///
/// Positions are learned like a logical clock: a unit comes at least one after the unit that was
/// used before it, and ranks adopt the highest that they hear of. So a skipped layer leaves a gap,
/// and alternatives such as sibling experts share a position.
class Order {
 public:
  Standing standing() const { return standing_; }
  std::int64_t position(UnitId unit) const;

  /// The program uses a unit, outside any backward pass.
  void use(UnitId unit);
  /// The standing that `use` would lead to.
  Standing standing_after_use(UnitId unit) const;
  /// The next uses, up to `most`: each is of the unit that followed the two before it last time.
  /// Where that has just changed, it risks no more than one guess.
  std::vector<UnitId> guess_next(std::size_t most) const;

  /// A backward pass reaches a unit.
  void retrace(UnitId unit, bool descending) {
    standing_ = standing_after_retrace(unit, descending);
  }
  Standing standing_after_retrace(UnitId unit, bool descending) const;

  /// Of the outermost pass only.
  void begin_pass();
  void end_pass();
  void meet();
  /// Takes in the positions that came with a round's gathers.
  void hear(const UnitSet& granted);
  void forget(UnitId unit) { places_.erase(unit); }

 private:
  static constexpr UnitId kNone = UINT64_MAX;

  struct Successor {
    UnitId before = kNone;
    UnitId after = kNone;
    bool changed = false;  // whether another unit came after the time before
    bool seen = false;
  };
  struct Place {
    std::int64_t position = 0;
    std::uint64_t sweep = 0;  // the last in which it was used
    // The latest first. A tied weight has one for each of its uses.
    std::array<Successor, 2> successors;
  };

  std::int64_t position_after_use(UnitId unit) const;
  void follow(UnitId next);
  void start_leg(std::int64_t leg);

  std::unordered_map<UnitId, Place> places_;
  Standing standing_;
  std::uint64_t sweep_ = 1;  // counts laps and legs, and never starts over
  UnitId previous_ = kNone;
  UnitId current_ = kNone;
};

}  // namespace shardgrad::detail
