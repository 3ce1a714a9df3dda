#include "shardgrad/sharding/units/units.h"

#include <algorithm>
#include <iterator>

namespace shardgrad::detail {
namespace {

bool reachable(const Unit& unit) {
  const auto seen = [](const Member& member) { return !member.storage.expired(); };
  return std::any_of(unit.members.begin(), unit.members.end(), seen);
}

}  // namespace

void Units::Family::append_to(std::vector<std::shared_ptr<Unit>>& units) const {
  units.push_back(unit);
  if (gradients) units.push_back(gradients);
}

void Units::add(const std::shared_ptr<Unit>& unit) {
  unit->id = next_id_++;
  families_.emplace(unit->id, Family{unit, next_id_++, nullptr});
  note_release(*unit);  // it may have no tensor on this rank
}

const Units::Family* Units::family_of(UnitId id) const {
  // Ids rise, so only the last family to start at or below this one can have it.
  const auto after = families_.upper_bound(id);
  if (after == families_.begin()) return nullptr;
  const Family& family = std::prev(after)->second;
  return id == family.unit->id || id == family.gradients_id ? &family : nullptr;
}

std::shared_ptr<Unit> Units::find(UnitId id) {
  const Family* family = family_of(id);
  if (family == nullptr) return nullptr;
  return id == family->unit->id ? family->unit : gradients_of(*family->unit);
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

void Units::note_release(const Unit& unit) {
  const std::lock_guard lock(mutex_);
  released_.insert(unit.id);
}

std::vector<UnitId> Units::dropped(InUse in_use) {
  const std::lock_guard lock(mutex_);
  std::set<UnitId> unreachable;
  for (const UnitId id : released_) {
    const Family* family = family_of(id);
    if (family == nullptr || family->any([](const Unit& unit) { return reachable(unit); })) {
      continue;
    }
    unreachable.insert(family->unit->id);
  }
  released_ = std::move(unreachable);
  std::vector<UnitId> ids;
  std::copy_if(released_.begin(), released_.end(), std::back_inserter(ids),
               [&](UnitId id) { return !families_.at(id).any(in_use); });
  return ids;
}

std::vector<std::shared_ptr<Unit>> Units::retire(UnitId id) {
  std::vector<std::shared_ptr<Unit>> retired;
  families_.extract(id).mapped().append_to(retired);
  return retired;
}

}  // namespace shardgrad::detail
