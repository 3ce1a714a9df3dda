#include "shardgrad/sharding/protocol/residency.h"

#include <algorithm>

#include "shardgrad/sharding/policy/eviction.h"

namespace shardgrad::detail {

const Residency::Tenant* Residency::find(UnitId unit) const {
  const auto found = tenants_.find(unit);
  return found != tenants_.end() ? &found->second : nullptr;
}

void Residency::pin(const Unit& unit, std::size_t member) {
  Tenant& tenant = tenants_[unit.id];
  if (tenant.outdated.contains(member)) drop(unit);
  ++tenant.pins;
}

void Residency::unpin(const Unit& unit) noexcept {
  if (--tenants_[unit.id].pins == 0) make_room(*unit.budgets, 0);
}

bool Residency::pinned(UnitId unit) const {
  const Tenant* tenant = find(unit);
  return tenant != nullptr && tenant->pins > 0;
}

FullBuffer* Residency::use(const Unit& unit) {
  Tenant& tenant = tenants_[unit.id];
  tenant.last_use = ++clock_;
  return tenant.copy.get();
}

bool Residency::gathered(const Unit& unit) const {
  const Tenant* tenant = find(unit.id);
  return tenant != nullptr && tenant->copy;
}

bool Residency::up_to_date(const Unit& unit) const {
  return gathered(unit) && find(unit.id)->outdated.empty();
}

Claim Residency::claim(const Unit& unit, std::uint64_t sequence) {
  Tenant& tenant = tenants_[unit.id];
  tenant.last_claim = sequence;
  return tenant.claims;
}

std::size_t Residency::claimed_units() const {
  return static_cast<std::size_t>(std::count_if(
      tenants_.begin(), tenants_.end(), [](const auto& entry) { return entry.second.claimed(); }));
}

void Residency::admit(const Unit& unit, std::unique_ptr<FullBuffer> copy) {
  Tenant& tenant = tenants_[unit.id];
  tenant.place = gathered_.insert(gathered_.end(), &tenant);
  ++unfinished_;
  tenant.unit = &unit;
  tenant.copy = std::move(copy);
}

void Residency::drop(const Unit& unit) {
  if (!gathered(unit)) return;
  Tenant& tenant = tenants_[unit.id];
  tenant.copy.reset();
  tenant.outdated.clear();
  gathered_.erase(tenant.place);
}

void Residency::forget(const Unit& unit) {
  drop(unit);
  if (!pinned(unit.id)) tenants_.erase(unit.id);
}

void Residency::outdate(const Unit& unit, std::size_t member) {
  if (!gathered(unit)) return;
  std::set<std::size_t>& outdated = tenants_[unit.id].outdated;
  outdated.insert(member);
  if (outdated.size() == unit.members.size()) drop(unit);
}

void Residency::drop_if(FunctionRef<bool(const Tenant&)> goes) {
  for (auto next = gathered_.begin(); next != gathered_.end();) {
    const Tenant& tenant = **next++;
    if (tenant.pins == 0 && goes(tenant)) drop(*tenant.unit);
  }
}

void Residency::drop_idle() {
  drop_if([](const Tenant& tenant) { return !tenant.claimed() && !tenant.unit->frozen; });
}

void Residency::drop_unpinned() {
  drop_if([](const Tenant&) { return true; });
}

void Residency::finish_gathers() {
  const auto count = std::min(std::exchange(unfinished_, 0), gathered_.size());
  std::for_each(std::prev(gathered_.end(), static_cast<std::ptrdiff_t>(count)), gathered_.end(),
                [](const Tenant* tenant) { tenant->copy->finish(); });
}

std::optional<std::size_t> Residency::reads_before(UnitId unit) const {
  const auto guess = std::find(expected_.begin(), expected_.end(), unit);
  if (guess != expected_.end()) return guess - expected_.begin();
  return passes_.reads_before(unit);
}

void Residency::make_room(const Budgets& budgets, std::size_t bytes) {
  while (!budgets.gathers.fits(bytes)) {
    const Unit* victim = nullptr;
    Prospect worst;
    for (const Tenant* tenant : gathered_) {
      if (tenant->pins > 0 || tenant->unit->budgets.get() != &budgets) continue;
      const Prospect prospect{tenant->claimed(), reads_before(tenant->unit->id), tenant->last_claim,
                              tenant->last_use};
      if (victim == nullptr || evicted_before(prospect, worst)) {
        victim = tenant->unit;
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
  for (const Tenant* tenant : gathered_) {
    const Unit& unit = *tenant->unit;
    if (tenant->pins > 0 && unit.budgets.get() == &budgets) pinned.used += unit.bytes();
  }
  return pinned.fits(bytes);
}

}  // namespace shardgrad::detail
