#include "shardgrad/sharding/units/unit.h"

#include "shardgrad/runtime/memory/offloaded.h"
#include "shardgrad/runtime/reporting/fail.h"
#include "shardgrad/runtime/reporting/trace.h"
#include "shardgrad/sharding/offload/home.h"

namespace shardgrad::detail {

std::shared_ptr<Unit> Unit::like(DType of) const {
  auto unit = std::make_shared<Unit>();
  unit->dtype = of;
  unit->placement = placement;
  unit->layout = layout;
  unit->budgets = budgets;
  for (const Member& member : members) unit->members.emplace_back(member.name);
  return unit;
}

Range Unit::own_place(std::size_t member) const {
  const Range own = own_elements(member);
  const std::int64_t begin = layout->place(member).begin;
  return {begin + own.begin, begin + own.end};
}

Range Unit::own_section() const {
  const std::int64_t begin = placement.section() * layout->section();
  return {begin, begin + layout->section()};
}

Array Unit::new_piece(const char* op, std::size_t member, DType of) const {
  const std::int64_t size = own_elements(member).size();
  return placement.home ? placement.home->allocate(size, of)
                        : Array::empty(op, size, of, placement.device);
}

bool Unit::copies_beside() const { return placement.home && placement.home->reachable(); }

void Unit::expect() const {
  for (const Member& member : members) {
    if (Offloaded* piece = offloaded(member.piece())) piece->expect();
  }
}

void Unit::trace(const char* event, const char* cause) const {
  if (this_thread.trace != nullptr) this_thread.trace->event(event, describe(), cause);
}

std::string Unit::describe() const {
  return text("'{}'{}", members.front().name,
              members.size() > 1 ? text(" and {} more", members.size() - 1) : "");
}

}  // namespace shardgrad::detail
