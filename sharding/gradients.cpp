// Sharded gradients: adding to them within a budget, reading, clearing and setting them.

#include <algorithm>

#include "shardgrad/sharding/coordinator.h"

namespace shardgrad::detail {

std::shared_ptr<Unit> Coordinator::sums_for(const Storage& target) {
  const std::shared_ptr<Unit>& unit = ShardBacking::of(target).unit;
  return unit->origin ? unit : units_.gradients_of(*unit);
}

void Coordinator::contribute(const Array& target, Addend addend) {
  const ShardBacking& backing = ShardBacking::of(*target.storage);
  check_usable(backing.unit.get());
  const std::shared_ptr<Unit> sums = sums_for(*target.storage);
  if (!passes_.empty()) order_.retrace(*sums->origin, passes_.front().descending());
  if (!sums->terms) make_gradient_room(*sums->budgets, sums->bytes());
  sums_.add(*sums, backing.slot, target.shape, addend);
  if (sums->budgets->gradients.fits(0)) return;
  // A node may add to several slots of one unit, so the budget is enforced when it has finished.
  sums->open_passes > 0 ? exceeded_.push_back(sums->budgets)
                        : make_gradient_room(*sums->budgets, 0);
}

void Coordinator::make_gradient_room(const Budgets& budgets, std::size_t bytes) {
  while (!budgets.gradients.fits(bytes)) {
    if (sums_.finish_one(budgets)) continue;
    const Unit* victim = sums_.oldest(budgets);
    if (victim == nullptr) return;
    Demand mine = working();
    mine.reductions = sums_.due();
    if (!mine.reductions.contains(victim->id)) {
      mine.reductions = {};
      mine.reductions.insert({victim->id, 0});
    }
    round(mine, [&] { return "a reduction of " + victim->describe(); });
  }
}

bool Coordinator::close_sum(const Array& sum) {
  const ShardBacking& backing = ShardBacking::of(*sum.storage);
  backing.unit->origin.reset();
  return backing.unit->slots[backing.slot].piece.defined();
}

Array Coordinator::gradient(const Array& parameter) {
  const ShardBacking& backing = ShardBacking::of(*parameter.storage);
  check_usable(backing.unit.get());
  const std::shared_ptr<Unit> gradients = units_.gradients_of(*backing.unit);
  if (!gradients->slots[backing.slot].piece.defined()) return {};
  return storage_for(gradients, backing.slot, parameter.shape);
}

void Coordinator::clear_gradients(std::span<const Array> parameters) {
  check_usable();
  const auto gradients_of = [&](const Array& parameter) {
    return units_.gradients_of(*ShardBacking::of(*parameter.storage).unit);
  };
  Meeting meeting("zero_grad");
  for (const Array& parameter : parameters) {
    const Slot& slot = gradients_of(parameter)->slots[ShardBacking::of(*parameter.storage).slot];
    meeting.on(parameter).flag(meeting.flagged() || !slot.storage.expired());
  }
  const bool held_somewhere = meet(meeting);

  // A gradient that any rank still holds moves to a unit of its own, and keeps its values there.
  std::map<UnitId, std::shared_ptr<Unit>> keepers;
  for (const Array& parameter : parameters) {
    const std::shared_ptr<Unit> gradients = gradients_of(parameter);
    const std::size_t index = ShardBacking::of(*parameter.storage).slot;
    Slot& slot = gradients->slots[index];
    residency_.drop(*gradients);
    if (held_somewhere && slot.piece.defined()) {
      std::shared_ptr<Unit>& keeper = keepers[gradients->id];
      if (!keeper) add(keeper = Units::like(*gradients, gradients->dtype));
      keeper->slots[index] = slot;
      if (const StoragePtr storage = slot.storage.lock()) ShardBacking::of(*storage).unit = keeper;
    }
    slot.piece = {};
    slot.storage.reset();
  }
}

void Coordinator::set_gradients(std::span<const Array> parameters, std::span<const Array> pieces) {
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    const ShardBacking& backing = ShardBacking::of(*parameters[i].storage);
    units_.gradients_of(*backing.unit)->slots[backing.slot].piece = pieces[i];
  }
}

}  // namespace shardgrad::detail
