#include "shardgrad/sharding/units/units.h"

#include <algorithm>

namespace shardgrad::detail {

bool Units::Family::held(InUse in_use) const {
  const auto reachable = [&](const Unit& one) {
    const auto seen = [](const Member& member) { return !member.storage.expired(); };
    return std::any_of(one.members.begin(), one.members.end(), seen) || in_use(one);
  };
  return reachable(*unit) || (gradients && reachable(*gradients));
}

void Units::Family::append_to(std::vector<std::shared_ptr<Unit>>& units) const {
  units.push_back(unit);
  if (gradients) units.push_back(gradients);
}

void Units::add(const std::shared_ptr<Unit>& unit) {
  unit->id = next_id_++;
  families_.emplace(unit->id, Family{unit, next_id_++, nullptr});
}

std::shared_ptr<Unit> Units::find(UnitId id) {
  // Ids rise, so only the last family to start at or below this one can have it.
  const auto after = families_.upper_bound(id);
  if (after == families_.begin()) return nullptr;
  const Family& family = std::prev(after)->second;
  if (id == family.unit->id) return family.unit;
  return id == family.gradients_id ? gradients_of(*family.unit) : nullptr;
}

std::shared_ptr<Unit> Units::gradients_of(const Unit& unit) {
  Family& family = families_.at(unit.id);
  if (!family.gradients) {
    const std::shared_ptr<Unit> gradients = unit.like(widened(unit.dtype));
    gradients->id = family.gradients_id;
    gradients->role = Unit::Role::Gradients;
    gradients->origin = unit.id;
    for (Member& member : gradients->members) member.name += ".grad";
    family.gradients = gradients;
  }
  return family.gradients;
}

std::vector<std::shared_ptr<Unit>> Units::all() const {
  std::vector<std::shared_ptr<Unit>> units;
  for (const auto& [id, family] : families_) family.append_to(units);
  return units;
}

std::vector<std::uint8_t> Units::held(InUse in_use) const {
  std::vector<std::uint8_t> flags;
  flags.reserve(families_.size());
  for (const auto& [id, family] : families_) flags.push_back(family.held(in_use) ? 1 : 0);
  return flags;
}

bool Units::all_held(InUse in_use) const {
  return std::all_of(families_.begin(), families_.end(),
                     [&](const auto& entry) { return entry.second.held(in_use); });
}

std::vector<std::shared_ptr<Unit>> Units::retire(std::span<const std::uint8_t> held) {
  std::vector<std::shared_ptr<Unit>> retired;
  auto entry = families_.begin();
  for (const std::uint8_t kept : held) {
    if (kept == 0) entry->second.append_to(retired);
    entry = kept != 0 ? std::next(entry) : families_.erase(entry);
  }
  return retired;
}

}  // namespace shardgrad::detail
