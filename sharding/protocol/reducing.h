#pragma once

#include "shardgrad/sharding/protocol/rounds.h"

namespace shardgrad::detail {

/// Takes this rank's terms of gradients, and has them reduced early enough to stay within budget.
class Reducing : Immovable {
 public:
  Reducing(Rounds& rounds, Units& units, Order& order, const Passes& passes, Sums& sums)
      : rounds_(rounds), units_(units), order_(order), passes_(passes), sums_(sums) {}

  /// The unit that takes the terms for a tensor of this one.
  const Unit& sums_for(const Unit& target);
  /// The outermost pass begins, and will add to these units.
  void pass_began(std::span<const PassPlan::Event> contributions);
  /// Adds a term, of `shape`, for a member of `target`.
  void contribute(const Unit& target, std::size_t member, const Dims& shape, Addend addend);
  /// A node may add to several members of one unit, so budgets are enforced when it has finished.
  void task_finished();

 private:
  void reduce_ahead();
  void make_room(const Budgets& budgets, std::size_t bytes);

  Rounds& rounds_;
  Units& units_;
  Order& order_;
  const Passes& passes_;
  Sums& sums_;
  bool crowded_ = false;                            // whether the running pass will exceed a budget
  std::vector<std::shared_ptr<Budgets>> exceeded_;  // by the running task
};

}  // namespace shardgrad::detail
