#include "shardgrad/sharding/protocol/gathering.h"

namespace shardgrad::detail {

void Gathering::hold(const Unit& unit, std::size_t member) {
  const bool gradients = unit.role == Unit::Role::Gradients;
  if (gradients && !rounds_.reading()) meetings_.settle();
  residency_.pin(unit, member);
  if (gradients) rounds_.begin_reading();
  trigger_.hold();
}

std::byte* Gathering::acquire(const Unit& unit) {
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
  while ((copy = residency_.use(unit)) == nullptr) ask_for(unit, rounds_.working().standing);
  if (!rounds_.reading() && trigger_.fire()) prefetch();
  copy->finish();
  return copy->data();
}

void Gathering::release(const Unit& unit) noexcept {
  if (unit.role == Unit::Role::Gradients) rounds_.end_reading();
  trigger_.release();
  residency_.unpin(unit);
}

void Gathering::ask_for(const Unit& unit, Standing standing) {
  Demand mine = rounds_.working();
  mine.standing = standing;
  mine.gathers.insert({unit.id, order_.position(unit.id)});
  residency_.make_room(*unit.budgets, unit.bytes());
  rounds_.run(mine, [&] { return "a gather of " + unit.describe(); });
}

// The rank asks once. If one that is further behind needs another unit, the request is dropped.
void Gathering::prefetch() {
  std::shared_ptr<Unit> next;
  Standing standing;
  if (passes_.depth() > 0) {
    const PassPlan& plan = passes_.innermost();
    const PassPlan::Event* read =
        plan.upcoming([this](UnitId unit) { return residency_.pinned(unit); });
    // A pin that the pass did not plan, as by an inner checkpoint, says nothing of what comes next.
    if (read == nullptr || !trigger_.current() || !plan.reads_now(*trigger_.current())) return;
    next = units_.find(read->unit);
    const bool descending = passes_.depth() == 1 ? read->descending : passes_.descending();
    standing = order_.standing_after_retrace(read->unit, descending);
  } else if (const std::optional<UnitId> guess = order_.guess_next()) {
    next = units_.find(*guess);
    standing = order_.standing_after_use(*guess);
  }
  if (!next || next->role == Unit::Role::Gradients) return;
  if (residency_.up_to_date(*next) || residency_.pinned(next->id)) return;
  residency_.drop(*next);
  if (residency_.could_fit(*next->budgets, next->bytes())) ask_for(*next, standing);
}

}  // namespace shardgrad::detail
