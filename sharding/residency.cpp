#include "shardgrad/sharding/residency.h"

#include "shardgrad/sharding/eviction.h"

namespace shardgrad::detail {

void Residency::admit(Unit& unit, std::unique_ptr<FullBuffer> copy) {
  units_.push_back(&unit);
  unit.gathered = std::move(copy);
}

void Residency::drop(Unit& unit) {
  if (!unit.gathered) return;
  unit.gathered.reset();
  std::erase(units_, &unit);
}

void Residency::finish_all() {
  for (Unit* unit : units_) unit->gathered->finish();
}

void Residency::drop_unclaimed() {
  std::erase_if(units_, [](Unit* unit) {
    if (unit->pins == 0 && !unit->claimed()) unit->gathered.reset();
    return !unit->gathered;
  });
}

void Residency::make_room(const Budgets& budgets, std::size_t bytes) {
  while (!budgets.gathers.fits(bytes)) {
    Unit* victim = nullptr;
    Prospect worst;
    for (Unit* unit : units_) {
      if (unit->pins > 0 || unit->budgets.get() != &budgets) continue;
      const Prospect prospect{unit->claimed(),
                              passes_.empty() ? std::nullopt : passes_.back().next_read(*unit),
                              unit->last_claim, unit->last_use};
      if (victim == nullptr || evicted_before(prospect, worst)) {
        victim = unit;
        worst = prospect;
      }
    }
    if (victim == nullptr) return;
    victim->trace("evict", worst.claimed ? "claimed" : "unclaimed");
    drop(*victim);
    ++stats_.evictions;
  }
}

bool Residency::could_fit(const Budgets& budgets, std::size_t bytes) const {
  if (budgets.gathers.fits(bytes)) return true;
  Budget pinned{budgets.gathers.limit};
  for (const Unit* unit : units_) {
    if (unit->pins > 0 && unit->budgets.get() == &budgets) pinned.used += unit->bytes();
  }
  return pinned.fits(bytes);
}

}  // namespace shardgrad::detail
