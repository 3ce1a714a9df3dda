#pragma once

#include <array>
#include <compare>
#include <cstdint>

/// What a round grants. Every rank brings a `Demand`, and they are merged into one that all see.
namespace shardgrad::detail {

/// The same on every rank, since units are made at meetings.
using UnitId = std::uint64_t;

/// How far a rank has come since the last meeting, as in a race: its leg, which is a backward pass
/// or the time between two, its lap, and its position. The rank that is furthest behind has the
/// smallest.
struct Standing {
  std::int64_t leg = 0;       ///< Twice the backward passes that have ended, plus 1 inside one.
  std::int64_t lap = 0;       ///< How often this leg has started over.
  std::int64_t position = 0;  ///< A unit's place in execution order, negated on the way back.

  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 takes the implied `!= 0` for a pointer
  friend auto operator<=>(const Standing&, const Standing&) = default;

  /// For a rank that is reading gradients: nothing may be added to them before it is done.
  static constexpr Standing first() { return {-1, 0, 0}; }
  /// For a rank that is waiting for all the others.
  static constexpr Standing last() { return {INT64_MAX, 0, 0}; }
};

/// A few units in ascending order. Beyond its capacity the highest wait for a later round.
class UnitSet {
 public:
  struct Entry {
    UnitId id;
    std::int64_t position;  ///< The highest place in execution order that any rank gives it.
  };
  static constexpr std::size_t kCapacity = 8;

  void insert(Entry entry);
  bool contains(UnitId id) const;
  bool empty() const { return size_ == 0; }
  bool full() const { return size_ == kCapacity; }
  const Entry* begin() const { return entries_.data(); }
  const Entry* end() const { return entries_.data() + size_; }

 private:
  std::array<Entry, kCapacity> entries_{};
  std::size_t size_ = 0;
};

struct Demand {
  /// What holds on at least one rank.
  enum Flag : std::uint64_t {
    Working = 1,       ///< Neither at a meeting nor reading.
    Reading = 2,       ///< Waiting for gradients to be complete.
    Leaving = 4,       ///< Its meeting is the shutdown.
    Failed = 8,        ///< It attends its meeting as failed.
    Raised = 16,       ///< It raised its meeting's flag.
    HoldsAll = 32,     ///< It has dropped no unit, so none can retire.
    NoRoom = 64,       ///< It failed for want of memory.
    Reporting = 128,   ///< Its meeting only reports how some work went, and reads no gradient.
    Abandoning = 256,  ///< It failed on its way to the others' meeting, and cannot name that.
    Warning = 512,     ///< It holds a warning for rank 0 to print.
    Using = 1024,      ///< It will use gradients as soon as they are complete.
    Unready = 2048,    ///< It has not yet secured the buffers for what it asks.
    Proposing = 4096,  ///< It asks for transfers that it can do without.
  };

  Standing standing;
  UnitSet gathers;
  UnitSet reductions;
  std::uint64_t flags = 0;
  /// Of the identities of meetings, which agree if these are equal.
  std::uint64_t lowest_meeting = UINT64_MAX;
  std::uint64_t highest_meeting = 0;
  /// The sum of their balances, which is 0 if each team agrees too.
  std::uint64_t balance = 0;
  /// The most backward passes that a waiting rank has added to gradients, since all were level.
  std::uint64_t passes = 0;
  /// The lowest and highest digests of the transfers that the ranks ask for.
  std::uint64_t lowest_wish = UINT64_MAX;
  std::uint64_t highest_wish = 0;

  bool any(std::uint64_t of) const { return (flags & of) != 0; }
  /// For a merged demand: some rank is at a meeting.
  bool meets() const { return lowest_meeting <= highest_meeting; }
  /// For a merged demand: all those are at the same.
  bool agrees() const { return lowest_meeting == highest_meeting && balance == 0; }
  bool asks() const { return !gathers.empty() || !reductions.empty(); }
  /// For a merged demand: every rank asks for the very same.
  bool unanimous() const { return lowest_wish == highest_wish; }
  /// For a merged demand: every rank is at a meeting or reading, and has nothing left to reduce.
  bool settled() const { return !any(Working) && reductions.empty(); }
};

/// Keeps the wishes of the smallest standing, and of all that tie with it. A rank that is ahead
/// waits, so that ranks fall back into step instead of each gathering every unit in turn.
Demand merge(const Demand& a, const Demand& b);

}  // namespace shardgrad::detail
