#include "shardgrad/sharding/protocol/reducing.h"

#include <algorithm>
#include <unordered_set>

namespace shardgrad::detail {

const Unit& Reducing::sums_for(const Unit& target) {
  return target.role == Unit::Role::Values ? *units_.gradients_of(target) : target;
}

void Reducing::pass_began(std::span<const PassPlan::Event> contributions) {
  std::unordered_set<UnitId> seen;
  std::map<const Budgets*, std::size_t> bytes;
  crowded_ = false;
  for (const PassPlan::Event& contribution : contributions) {
    if (!seen.insert(contribution.unit).second) continue;
    const Unit& unit = *units_.find(contribution.unit);
    const std::size_t total = bytes[unit.budgets.get()] += unit.bytes();
    crowded_ = crowded_ || total > unit.budgets->gradients.limit;
  }
}

void Reducing::contribute(const Unit& target, std::size_t member, const Dims& shape,
                          Addend addend) {
  const Unit& unit = sums_for(target);
  if (passes_.depth() > 0) order_.retrace(unit.origin, passes_.descending());
  if (rounds_.proposes(unit.id)) rounds_.conclude();
  if (!sums_.started(unit)) {
    reduce_ahead();
    make_room(*unit.budgets, unit.bytes());
  }
  sums_.add(unit, member, shape, addend);
  if (unit.budgets->gradients.fits(0)) return;
  sums_.complete(unit) ? make_room(*unit.budgets, 0) : exceeded_.push_back(unit.budgets);
}

void Reducing::task_finished() {
  for (; !exceeded_.empty(); exceeded_.pop_back()) make_room(*exceeded_.back(), 0);
}

// Sums that will have to make room go at once, even if no gather takes them along. If all fit, they
// stay, so that several passes share one reduction.
void Reducing::reduce_ahead() {
  if (passes_.depth() == 0 || !crowded_ || !rounds_.in_step()) return;
  const UnitSet due = sums_.due();
  const auto proposed = [this](const UnitSet::Entry& entry) { return rounds_.proposes(entry.id); };
  if (std::all_of(due.begin(), due.end(), proposed)) return;
  rounds_.conclude();
  if (rounds_.in_step() && !sums_.due().empty()) rounds_.propose(rounds_.working());
}

void Reducing::make_room(const Budgets& budgets, std::size_t bytes) {
  while (!budgets.gradients.fits(bytes)) {
    if (sums_.finish_one(budgets) || rounds_.conclude()) continue;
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
