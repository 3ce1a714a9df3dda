#pragma once

#include <deque>
#include <list>
#include <map>

#include "shardgrad/autograd/engine/gradient_owners.h"
#include "shardgrad/sharding/policy/pass_plan.h"
#include "shardgrad/sharding/units/full_buffer.h"

namespace shardgrad::detail {

/// This rank's terms of means over ranks, from the first addition until they are in the pieces.
///
/// Terms gather in a full-size buffer. When no running pass has more to add, the buffer is due,
/// and rides with the next round that grants it. Reduction is linear, so it may also go sooner.
class Sums : Immovable {
 public:
  /// What a granted reduction needs, secured before any rank starts it.
  struct Granted {
    std::shared_ptr<Unit> unit;
    /// Pieces for the members that have none yet.
    std::vector<Array> spare_pieces;
    /// Whether any rank has added to each member. This keeps an absent gradient apart from zeros.
    std::span<std::uint8_t> touched;
  };

  Sums(WorldStats& stats, const Passes& passes) : stats_(stats), passes_(passes) {}

  /// Adds a term, of `shape`, to a member.
  void add(const Unit& unit, std::size_t member, const Dims& shape, Addend addend);
  /// Whether this rank has a buffer of terms for the unit.
  bool started(const Unit& unit) const { return terms_.contains(unit.id); }
  /// Whether it can give them to a reduction now. If not, it gives zeros.
  bool has_terms(const Unit& unit) const;
  /// Whether no running pass has more to add.
  bool complete(const Unit& unit) const { return !passes_.add_to(unit.id); }
  UnitSet due() const { return lowest(true); }
  /// The same with those that are not complete.
  UnitSet unreduced() const { return lowest(false); }
  /// The terms to give up when the budget is exceeded: due ones first, and of those the oldest.
  const Unit* oldest(const Budgets& budgets) const;

  /// Fills in the spare pieces, and which members this rank has touched.
  void secure(Granted& reduction) const;
  /// Starts to reduce this rank's terms. It finishes at one of the two calls below.
  void start(Granted& reduction);
  /// Reduces zeros through `scratch`, from start to finish.
  void serve(Granted& reduction, FullBuffer& scratch);
  /// Finishes reductions, in order, up to the first of these budgets. False if there is none.
  bool finish_one(const Budgets& budgets);
  void finish_all();

  /// Drops all terms, reduced or not.
  void discard();

 private:
  struct Terms {
    std::unique_ptr<FullBuffer> buffer;
    std::vector<bool> touched;
    std::list<const Unit*>::iterator place;  // among those that are pending
    bool adding = false;                     // whether a kernel is writing to the buffer now
  };
  enum class Landing : std::uint8_t { Nothing, Assign, Add };
  struct Flight {
    std::shared_ptr<Unit> unit;
    std::unique_ptr<FullBuffer> buffer;
    std::vector<Landing> landings;
  };

  static std::vector<Landing> install(Granted& reduction);
  static void land(const Unit& unit, FullBuffer& buffer, const std::vector<Landing>& landings);
  UnitSet lowest(bool only_complete) const;
  void finish_first();

  WorldStats& stats_;
  const Passes& passes_;
  std::map<UnitId, Terms> terms_;
  std::list<const Unit*> pending_;  // those with terms, the oldest first
  std::deque<Flight> flights_;
};

}  // namespace shardgrad::detail
