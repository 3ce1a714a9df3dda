#include "shardgrad/sharding/policy/order.h"

#include <algorithm>
#include <utility>

namespace shardgrad::detail {
namespace {

// A step back this short is a layer returning to one of its own units, such as merged norms.
constexpr std::int64_t kWithinLayer = 4;
constexpr std::int64_t kBeforeAll = INT64_MIN / 2;

Standing moved_to(Standing standing, std::int64_t position) {
  if (position >= standing.position) return {standing.leg, standing.lap, position};
  return standing.position - position > kWithinLayer
             ? Standing{standing.leg, standing.lap + 1, position}
             : standing;
}

}  // namespace

std::int64_t Order::position(UnitId unit) const {
  const auto place = places_.find(unit);
  return place != places_.end() ? place->second.position : 0;
}

std::int64_t Order::position_after_use(UnitId unit) const {
  const auto place = places_.find(unit);
  const bool again = place != places_.end() && place->second.sweep == sweep_;
  return again ? place->second.position : std::max(position(unit), standing_.position + 1);
}

Standing Order::standing_after_use(UnitId unit) const {
  return moved_to(standing_, position_after_use(unit));
}

void Order::use(UnitId unit) {
  if (unit == current_) return;
  const std::int64_t position = position_after_use(unit);
  const Standing standing = moved_to(standing_, position);
  if (standing.lap != standing_.lap) ++sweep_;
  standing_ = standing;
  Place& place = places_[unit];
  place.position = position;
  place.sweep = sweep_;
  follow(unit);
}

std::vector<UnitId> Order::guess_next(std::size_t most) const {
  std::vector<UnitId> guesses;
  for (UnitId before = previous_, unit = current_; guesses.size() < most;) {
    const auto place = places_.find(unit);
    if (place == places_.end()) break;
    const auto& [latest, other] = place->second.successors;
    const Successor& next = latest.before != before && other.before == before ? other : latest;
    if (next.after == kNone || (next.changed && !guesses.empty())) break;
    guesses.push_back(next.after);
    if (next.changed) break;
    before = std::exchange(unit, next.after);
  }
  return guesses;
}

Standing Order::standing_after_retrace(UnitId unit, bool descending) const {
  return moved_to(standing_, descending ? -position(unit) : position(unit));
}

void Order::follow(UnitId next) {
  if (const auto place = places_.find(current_); place != places_.end()) {
    auto& [latest, other] = place->second.successors;
    if (latest.before != previous_) std::swap(latest, other);
    latest = {previous_, next, latest.before == previous_ && latest.seen && latest.after != next,
              true};
  }
  previous_ = current_;
  current_ = next;
}

void Order::start_leg(std::int64_t leg) {
  follow(kNone);
  previous_ = kNone;
  standing_ = {leg, 0, leg % 2 == 0 ? 0 : kBeforeAll};
  ++sweep_;
}

void Order::begin_pass() { start_leg(standing_.leg + 1); }

void Order::end_pass() { start_leg(standing_.leg + 1); }

void Order::meet() { start_leg(standing_.leg % 2); }

void Order::hear(const UnitSet& granted) {
  for (const UnitSet::Entry& entry : granted) {
    std::int64_t& position = places_[entry.id].position;
    position = std::max(position, entry.position);
  }
}

}  // namespace shardgrad::detail
