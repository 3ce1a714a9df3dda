#pragma once

#include <list>

#include "shardgrad/sharding/pass_plan.h"

namespace shardgrad::detail {

/// The units that are gathered on this rank. It talks to no other.
///
/// A pinned unit stays, even over budget. The rest stay while they fit, and go in the order of
/// eviction.h.
class Residency : Immovable {
 public:
  Residency(WorldStats& stats, const std::list<PassPlan>& passes)
      : stats_(stats), passes_(passes) {}

  void admit(Unit& unit, std::unique_ptr<FullBuffer> copy);
  /// Drops the unit's copy, if it has one.
  void drop(Unit& unit);
  /// Waits for every gather.
  void finish_all();
  /// Drops every copy that is neither pinned nor claimed.
  void drop_unclaimed();

  /// Evicts until `bytes` more fit the budget, or only pinned units are left.
  void make_room(const Budgets& budgets, std::size_t bytes);
  /// Whether `make_room` would succeed.
  bool could_fit(const Budgets& budgets, std::size_t bytes) const;

 private:
  WorldStats& stats_;
  const std::list<PassPlan>& passes_;
  std::vector<Unit*> units_;
};

}  // namespace shardgrad::detail
