#include "shardgrad/sharding/units.h"

#include <algorithm>

namespace shardgrad::detail {

std::shared_ptr<Unit> Units::like(const Unit& model, DType dtype) {
  auto unit = std::make_shared<Unit>();
  unit->dtype = dtype;
  unit->device = model.device;
  unit->layout = model.layout;
  unit->budgets = model.budgets;
  for (const Slot& slot : model.slots) unit->slots.push_back({slot.name, {}, {}});
  return unit;
}

void Units::add(const std::shared_ptr<Unit>& unit) {
  unit->id = next_id_;
  next_id_ += 2;
  units_.emplace(unit->id, unit);
}

std::shared_ptr<Unit> Units::find(UnitId id) {
  if (const auto found = units_.find(id); found != units_.end()) return found->second;
  const auto owner = units_.find(id - 1);
  if (id % 2 == 0 || owner == units_.end()) return nullptr;
  auto gradients = like(*owner->second, widened(owner->second->dtype));
  gradients->id = id;
  gradients->origin = id - 1;
  for (Slot& slot : gradients->slots) slot.name += ".grad";
  return units_[id] = gradients;
}

bool Units::holds(const Unit& unit) const {
  const auto reachable = [](const Unit& candidate) {
    return candidate.terms || std::any_of(candidate.slots.begin(), candidate.slots.end(),
                                          [](const Slot& slot) { return !slot.storage.expired(); });
  };
  if (reachable(unit)) return true;
  const auto gradients = units_.find(unit.id + 1);
  return gradients != units_.end() && reachable(*gradients->second);
}

std::vector<std::uint8_t> Units::held() const {
  std::vector<std::uint8_t> flags;
  for (const auto& [id, unit] : units_) {
    if (!unit->holds_gradients()) flags.push_back(holds(*unit) ? 1 : 0);
  }
  return flags;
}

bool Units::all_held() const {
  return std::all_of(units_.begin(), units_.end(), [this](const auto& entry) {
    return entry.second->holds_gradients() || holds(*entry.second);
  });
}

std::vector<std::shared_ptr<Unit>> Units::retire(std::span<const std::uint8_t> held) {
  std::vector<std::shared_ptr<Unit>> retired;
  auto flag = held.begin();
  bool kept = true;
  for (auto entry = units_.begin(); entry != units_.end();) {
    if (!entry->second->holds_gradients()) kept = *flag++ != 0;
    if (!kept) retired.push_back(entry->second);
    entry = kept ? std::next(entry) : units_.erase(entry);
  }
  return retired;
}

}  // namespace shardgrad::detail
