#include "shardgrad/sharding/residency.h"

#include "shardgrad/sharding/eviction.h"

namespace shardgrad::detail {
namespace {

// An inner pass is one step of the pass around it, and so ends before that reads on.
std::optional<std::size_t> next_read(const std::list<PassPlan>& passes, const Unit& unit) {
  std::size_t earlier = 0;
  for (auto pass = passes.rbegin(); pass != passes.rend(); ++pass) {
    if (const std::optional<std::size_t> own = pass->reads_before(unit)) return earlier + *own;
    earlier += pass->reads_left();
  }
  return std::nullopt;
}

}  // namespace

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
      const Prospect prospect{unit->claimed(), next_read(passes_, *unit), unit->last_claim,
                              unit->last_use};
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
