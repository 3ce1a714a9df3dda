#pragma once

#include <deque>

#include "shardgrad/sharding/unit.h"

namespace shardgrad::detail {

/// This rank's terms of means over ranks, from the first addition until they are in the pieces.
///
/// Terms gather in a full-size buffer. When no running pass has more to add, the buffer is due,
/// and rides with the next round that grants it. Reduction is linear, so it may also go sooner.
class Sums : Immovable {
 public:
  /// What a granted reduction needs, secured before any rank starts it.
  struct Reduction {
    std::shared_ptr<Unit> unit;
    /// Pieces for the slots that have none yet.
    std::vector<Array> spare_pieces;
    /// Whether any rank has added to each slot. This keeps an absent gradient apart from zeros.
    std::span<std::uint8_t> touched;
  };

  Sums(WorldStats& stats, int rank, int ranks) : stats_(stats), rank_(rank), ranks_(ranks) {}

  /// Adds a term, of `shape`, to a slot.
  void add(Unit& unit, std::size_t slot, const Dims& shape, Addend addend);
  /// Whether this rank can give its terms to a reduction now. If not, it gives zeros.
  static bool has_terms(const Unit& unit) { return unit.terms && !unit.adding; }
  UnitSet due() const;
  /// The terms to give up when the budget is exceeded: due ones first, and of those the oldest.
  Unit* oldest(const Budgets& budgets) const;

  /// Fills in the spare pieces, and which slots this rank has touched.
  void secure(Reduction& reduction) const;
  /// Starts to reduce this rank's terms. It finishes at one of the two calls below.
  void start(Reduction& reduction, Transport& transport);
  /// Reduces zeros through `scratch`, from start to finish.
  void serve(Reduction& reduction, FullBuffer& scratch, Transport& transport);
  /// Finishes reductions, in order, up to the first of these budgets. False if there is none.
  bool finish_one(const Budgets& budgets);
  void finish_all();

  /// Drops all terms, reduced or not.
  void discard();

 private:
  enum class Landing : std::uint8_t { Nothing, Assign, Add };
  struct Flight {
    std::shared_ptr<Unit> unit;
    std::unique_ptr<FullBuffer> buffer;
    std::vector<Landing> landings;
  };

  static std::vector<Landing> install(Reduction& reduction);
  void land(const Unit& unit, FullBuffer& buffer, const std::vector<Landing>& landings) const;
  void finish_first();

  WorldStats& stats_;
  int rank_;
  int ranks_;
  std::vector<Unit*> pending_;  // the oldest first
  std::deque<Flight> flights_;
};

}  // namespace shardgrad::detail
