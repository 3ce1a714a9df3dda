#pragma once

#include <deque>
#include <list>
#include <map>
#include <set>

#include "shardgrad/autograd/engine/gradient_owners.h"
#include "shardgrad/kernels/calls/copies.h"
#include "shardgrad/sharding/policy/pass_plan.h"
#include "shardgrad/sharding/policy/sharing.h"
#include "shardgrad/sharding/units/full_buffer.h"

namespace shardgrad::detail {

/// This rank's terms of means over ranks, from the first addition until they are in the pieces.
///
/// Terms gather in a full-size buffer. When no running pass has more to add, the buffer is due,
/// and rides with the next round that grants it. Reduction is linear, so it may also go sooner.
/// Between replicas it goes only when policy/sharing.h says so.
class Sums : Immovable {
 public:
  /// What a granted reduction needs, secured before any rank starts it.
  struct Granted {
    std::shared_ptr<Unit> unit;
    /// Whether the replicas share the unit's gradient at the end of it.
    bool shares = false;
    /// Whether any rank has added to each member. This tells an absent gradient from zeros.
    std::span<std::uint8_t> touched{};
    /// Pieces for the members that have none yet.
    std::vector<Array> spare_pieces{};
    /// This rank's terms, or null if it has none.
    FullBuffer* terms = nullptr;

    /// Whether any rank has terms. If not, only the sharing is left to do.
    bool has_terms() const;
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
  /// The complete ones with the lowest ids.
  UnitSet due();
  /// For units that some pass has finished adding to.
  void reconsider(std::span<const UnitId> units) noexcept;
  /// All that must be reduced before gradients are used: terms that are not complete too, and what
  /// replicas have not shared.
  UnitSet unreduced() const;
  /// The terms to give up when the budget is exceeded: due ones first, and of those the oldest.
  const Unit* oldest(const Budgets& budgets) const;

  /// Whether the replicas share a unit's gradient if a round that grants this reduces it.
  bool shares(const Unit& unit, const Demand& granted) const;
  /// Fills in the rest, and makes this rank's terms fit to be sent. The sum stays what it is.
  void secure(Granted& reduction);
  /// Takes the transfer that has begun on the terms. It finishes at one of the two calls below.
  void start(Granted& reduction, std::unique_ptr<Transfer> transfer);
  /// Makes `scratch` stand in for the terms that this rank lacks, and then takes what became of it.
  void stand_in(const Granted& reduction, FullBuffer& scratch);
  void finish_standing_in(Granted& reduction, FullBuffer& scratch);
  /// Finishes reductions, in order, up to the first of these budgets. False if there is none.
  bool finish_one(const Budgets& budgets);
  void finish_all();

  /// Every sum is complete, and some rank goes on to use the gradients.
  void note_use() { sharing_.note_use(); }
  /// For a unit that retires.
  void forget(const Unit& unit) { sharing_.forget(unit.id); }
  /// Drops this rank's terms for one member, which no reduction has taken yet.
  void discard(const Unit& unit, std::size_t member);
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
    /// Empty if they are part of its transfers.
    std::vector<Landing> landings;
  };

  Terms take(UnitId unit);
  void hand_over(const Unit& unit, std::size_t member, FullBuffer& buffer);
  std::vector<Landing> install(Granted& reduction);
  static std::vector<Copy> copies_of(const Unit& unit, FullBuffer& buffer,
                                     const std::vector<Landing>& landings);
  static void land(const Unit& unit, FullBuffer& buffer, const std::vector<Landing>& landings);

  void finish_first();

  WorldStats& stats_;
  const Passes& passes_;
  std::map<UnitId, Terms> terms_;
  std::list<const Unit*> pending_;  // those with terms, the oldest first
  /// The same units in two sets. `due` passes over those that it last found incomplete.
  std::set<UnitId> maybe_due_, incomplete_;
  std::deque<Flight> flights_;
  Sharing sharing_;
};

}  // namespace shardgrad::detail
