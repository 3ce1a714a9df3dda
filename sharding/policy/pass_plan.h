#pragma once

#include <list>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "shardgrad/runtime/language/function_ref.h"
#include "shardgrad/sharding/policy/demand.h"

namespace shardgrad::detail {

/// What is left of one backward pass, in terms of units. See `Schedule` for its events.
class PassPlan {
 public:
  struct Event {
    std::size_t task;
    UnitId unit;
    bool descending;
    bool replayed = false;
  };

  PassPlan(std::vector<Event> reads, const std::vector<Event>& contributions);

  /// Returns the units that the pass has thereby finished adding to.
  std::span<const UnitId> task_finished(std::size_t task);
  /// Follows a region through its reads, which all lie in one task.
  void note_read(UnitId unit);

  /// Whether this task or a later one adds to the unit.
  bool adds_to(UnitId unit) const;
  /// How many reads are left, those of the running task included.
  std::size_t reads_left() const { return reads_.size() - next_read_; }
  /// How many of them come before the unit's next.
  std::optional<std::size_t> reads_before(UnitId unit) const;
  bool reads_now(UnitId unit) const;
  /// The next read of each of up to `most` units that are not pinned, as far as they come soon.
  std::vector<Event> upcoming(std::size_t most, FunctionRef<bool(UnitId)> pinned) const;
  /// The direction of the running task, or of the last that touched a unit.
  bool descending() const;

 private:
  std::size_t task_ = 0;
  std::vector<Event> reads_;
  std::size_t next_read_ = 0;
  std::unordered_map<UnitId, std::vector<std::size_t>> reads_of_;
  std::unordered_map<UnitId, std::size_t> last_addition_;
  std::vector<UnitId> by_last_addition_;
  std::size_t finished_ = 0;  // how many of those
  std::vector<std::pair<std::size_t, bool>> directions_;
};

/// The backward passes that are running. An inner one is a single task of the one around it.
class Passes {
 public:
  void begin(PassPlan plan) { plans_.push_back(std::move(plan)); }
  void end() { plans_.pop_back(); }
  std::size_t depth() const { return plans_.size(); }
  PassPlan& innermost() { return plans_.back(); }

  void note_read(UnitId unit);
  /// Whether any has more to add to the unit.
  bool add_to(UnitId unit) const;
  /// How many reads come before the unit's next.
  std::optional<std::size_t> reads_before(UnitId unit) const;
  /// The direction of the outermost.
  bool descending() const { return plans_.front().descending(); }

 private:
  std::list<PassPlan> plans_;
};

}  // namespace shardgrad::detail
