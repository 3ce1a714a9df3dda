#include "shardgrad/sharding/protocol/gathering.h"

#include <algorithm>

namespace shardgrad::detail {

namespace {

/// How far the pieces of the units to come are fetched from a disk. More could push the first of
/// them out of a small cache again.
constexpr std::size_t kBytesReadAhead = std::size_t{64} << 20;

}  // namespace

void Gathering::hold(const Unit& unit, std::size_t member) {
  const bool gradients = unit.role == Unit::Role::Gradients;
  if (gradients && !rounds_.reading()) meetings_.settle();
  residency_.pin(unit, member);
  if (gradients) rounds_.begin_reading();
  trigger_.hold();
}

Array Gathering::acquire(const Unit& unit, std::size_t member) {
  trigger_.acquire();
  if (unit.role != Unit::Role::Gradients && trigger_.move_to(unit.id)) {
    if (passes_.depth() == 0) {
      order_.use(unit.id);
    } else {
      order_.retrace(unit.id, passes_.descending());
      passes_.note_read(unit.id);
    }
  }
  FullBuffer* copy = nullptr;
  // A round may grant another rank's demand instead.
  while ((copy = residency_.use(unit)) == nullptr) {
    if (!rounds_.conclude()) ask_for(unit);
  }
  if (!rounds_.reading() && trigger_.fire()) prefetch();
  copy->finish();
  return copy->gathered(unit, member);
}

void Gathering::release(const Unit& unit) noexcept {
  if (unit.role == Unit::Role::Gradients) rounds_.end_reading();
  trigger_.release();
  residency_.unpin(unit);
}

void Gathering::restart() noexcept {
  trigger_.restart();
  residency_.expect({});
}

void Gathering::ask_for(const Unit& unit) {
  Demand mine = rounds_.working();
  mine.gathers.insert({unit.id, order_.position(unit.id)});
  residency_.make_room(*unit.budgets, unit.bytes());
  rounds_.run(mine, [&] { return "a gather of " + unit.describe(); });
}

// Ranks that differ would mostly guess wrong, so they look only one unit ahead.
std::vector<Gathering::Expected> Gathering::look_ahead() {
  const std::size_t most = rounds_.in_step() ? UnitSet::kCapacity : 1;
  const auto pinned = [this](UnitId unit) { return residency_.pinned(unit); };
  std::vector<Expected> ahead;
  if (passes_.depth() > 0) {
    const PassPlan& plan = passes_.innermost();
    // A pin that the pass did not plan, as by an inner checkpoint, says nothing of what comes next.
    if (!trigger_.current() || !plan.reads_now(*trigger_.current())) return {};
    for (const PassPlan::Event& read : plan.upcoming(most, pinned)) {
      const bool descending = passes_.depth() == 1 ? read.descending : passes_.descending();
      ahead.push_back(
          {units_.find(read.unit), order_.standing_after_retrace(read.unit, descending)});
    }
  } else {
    std::vector<UnitId> guesses = order_.guess_next(most);
    for (auto guess = guesses.begin(); guess != guesses.end(); ++guess) {
      if (pinned(*guess) || std::find(guesses.begin(), guess, *guess) != guess) continue;
      ahead.push_back({units_.find(*guess), order_.standing_after_use(*guess)});
    }
    residency_.expect(std::move(guesses));
  }
  std::erase_if(ahead, [](const Expected& one) {
    return !one.unit || one.unit->role == Unit::Role::Gradients;
  });
  return ahead;
}

// The next unit may take the room of any other. A later one takes none that is needed soon.
std::vector<Gathering::Expected> Gathering::to_prefetch() {
  const std::vector<Expected> ahead = look_ahead();
  const auto there = [this](const Unit& unit) {
    return residency_.up_to_date(unit) || rounds_.proposes(unit.id);
  };
  for (std::size_t bytes = 0; const Expected& one : ahead) {
    if (!one.unit->placement.home || there(*one.unit)) continue;
    if (bytes < kBytesReadAhead) one.unit->expect();
    bytes += one.unit->bytes() / one.unit->placement.group_size;
  }
  std::vector<Expected> chosen;
  for (std::size_t i = 0; i < ahead.size(); ++i) {
    const Expected& one = ahead[i];
    if (there(*one.unit)) continue;
    std::size_t bytes = one.unit->bytes();
    for (std::size_t j = 0; j < ahead.size(); ++j) {
      const Unit& other = *ahead[j].unit;
      const bool stays = i > 0 && (j < i || there(other));
      if (stays && other.budgets == one.unit->budgets) bytes += other.bytes();
    }
    if (!residency_.could_fit(*one.unit->budgets, bytes)) break;
    chosen.push_back(one);
  }
  return chosen;
}

// The rank asks once. If one that is further behind needs another unit, the request is dropped.
void Gathering::prefetch() {
  std::vector<Expected> chosen = to_prefetch();
  if (!chosen.empty() && rounds_.conclude()) chosen = to_prefetch();
  if (chosen.empty()) return;
  Demand mine = rounds_.working();
  mine.standing = chosen.front().standing;
  for (const auto& [unit, standing] : chosen) {
    residency_.drop(*unit);
    mine.gathers.insert({unit->id, order_.position(unit->id)});
  }
  residency_.make_room(*chosen.front().unit->budgets, chosen.front().unit->bytes());
  rounds_.propose(mine);
}

}  // namespace shardgrad::detail
