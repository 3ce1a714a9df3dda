#pragma once

#include <unordered_map>

#include "shardgrad/sharding/unit.h"

namespace shardgrad::detail {

/// What is left of one backward pass, in terms of units.
class PassPlan : Immovable {
 public:
  struct Event {
    std::size_t step;
    std::shared_ptr<Unit> unit;
    bool descending;
    bool replayed = false;
  };

  /// Opens every unit that the pass adds to.
  PassPlan(std::vector<Event> reads, const std::vector<Event>& contributions);
  /// Closes those that are still open, so that their partial sums are reduced like any other.
  ~PassPlan() { step_finished(SIZE_MAX - 1); }

  /// Closes each unit whose last contribution that was.
  void step_finished(std::size_t step);

  /// Follows a region through its reads, which all lie in one step.
  void note_read(const Unit& unit);

  /// How many reads are left, those of the running step included.
  std::size_t reads_left() const { return reads_.size() - next_read_; }
  /// How many of them come before the unit's next.
  std::optional<std::size_t> reads_before(const Unit& unit) const;
  bool reads_now(const Unit& unit) const;
  /// The next read of a unit that is not pinned, if one comes soon.
  const Event* upcoming() const;
  /// The direction of the running step, or of the last that touched a unit.
  bool descending() const;

 private:
  std::size_t step_ = 0;
  std::vector<Event> reads_;
  std::size_t next_read_ = 0;
  std::unordered_map<const Unit*, std::vector<std::size_t>> reads_of_;
  std::vector<Event> closings_;  // the last first
  std::vector<std::pair<std::size_t, bool>> directions_;
};

}  // namespace shardgrad::detail
