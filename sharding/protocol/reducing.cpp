#include "shardgrad/sharding/protocol/reducing.h"

namespace shardgrad::detail {

const Unit& Reducing::sums_for(const Unit& target) {
  return target.role == Unit::Role::Values ? *units_.gradients_of(target) : target;
}

void Reducing::contribute(const Unit& target, std::size_t member, const Dims& shape,
                          Addend addend) {
  const Unit& unit = sums_for(target);
  if (passes_.depth() > 0) order_.retrace(unit.origin, passes_.descending());
  if (!sums_.started(unit)) make_room(*unit.budgets, unit.bytes());
  sums_.add(unit, member, shape, addend);
  if (unit.budgets->gradients.fits(0)) return;
  sums_.complete(unit) ? make_room(*unit.budgets, 0) : exceeded_.push_back(unit.budgets);
}

void Reducing::step_finished() {
  for (; !exceeded_.empty(); exceeded_.pop_back()) make_room(*exceeded_.back(), 0);
}

void Reducing::make_room(const Budgets& budgets, std::size_t bytes) {
  while (!budgets.gradients.fits(bytes)) {
    if (sums_.finish_one(budgets)) continue;
    const Unit* victim = sums_.oldest(budgets);
    if (victim == nullptr) return;
    Demand mine = rounds_.working();
    mine.reductions = sums_.due();
    if (!mine.reductions.contains(victim->id)) {
      mine.reductions = {};
      mine.reductions.insert({victim->id, 0});
    }
    rounds_.run(mine, [&] { return "a reduction of " + victim->describe(); });
  }
}

}  // namespace shardgrad::detail
