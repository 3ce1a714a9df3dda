// Gathering on demand and ahead of it, as pins and the graph call for.

#include "shardgrad/runtime/fail.h"
#include "shardgrad/sharding/coordinator.h"

namespace shardgrad::detail {

void ShardBacking::hold(Access access) {
  if (access == Access::Write) fail("'{}' is sharded, so only a meeting can write it", name());
  coordinator_->hold(*unit);
}

std::byte* ShardBacking::acquire(Stream /*stream*/) {
  return coordinator_->acquire(*unit) + unit->layout->place(slot).begin * element_size(unit->dtype);
}

void ShardBacking::release() noexcept { coordinator_->release(*unit); }

Owners* ShardBacking::owners() const { return coordinator_.get(); }

void Coordinator::hold(Unit& unit) {
  check_usable(&unit);
  if (unit.holds_gradients()) {
    if (gradient_holds_ == 0) settle();
    ++gradient_holds_;
  }
  ++unit.pins;
  ++holds_;
  ++awaited_;
}

std::byte* Coordinator::acquire(Unit& unit) {
  --awaited_;
  unit.last_use = ++clock_;
  if (&unit != last_pinned_ && !unit.holds_gradients()) {
    last_pinned_ = &unit;
    moved_on_ = true;
    if (passes_.empty()) {
      order_.use(unit.id);
    } else {
      order_.retrace(unit.id, passes_.front().descending());
      for (PassPlan& pass : passes_) pass.note_read(unit);
    }
  }
  while (!unit.gathered) demand_gather(unit, working().key);
  if (awaited_ == 0 && gradient_holds_ == 0 && std::exchange(moved_on_, false)) prefetch();
  unit.gathered->finish();
  return unit.gathered->data();
}

void Coordinator::release(Unit& unit) noexcept {
  if (unit.holds_gradients()) --gradient_holds_;
  if (--holds_ == 0) awaited_ = 0;
  if (--unit.pins == 0) residency_.make_room(*unit.budgets, 0);
}

void Coordinator::demand_gather(const Unit& unit, Key key) {
  Demand mine = working();
  mine.key = key;
  mine.gathers.insert({unit.id, order_.position(unit.id)});
  residency_.make_room(*unit.budgets, unit.bytes());
  round(mine, [&] { return "a gather of " + unit.describe(); });
}

// A prefetch is a wish: it joins one round, and is forgotten if a laggard needs something else.
void Coordinator::prefetch() {
  std::shared_ptr<Unit> next;
  Key key;
  if (!passes_.empty()) {
    const PassPlan::Event* read = passes_.back().upcoming();
    // A pin that the pass did not plan, as by an inner checkpoint, says nothing of what comes next.
    if (read == nullptr || !passes_.back().reads_now(*last_pinned_)) return;
    next = read->unit;
    const bool descending = passes_.size() == 1 ? read->descending : passes_.front().descending();
    key = order_.key_after_retrace(next->id, descending);
  } else if (const std::optional<UnitId> guess = order_.guess_next()) {
    next = units_.find(*guess);
    key = order_.key_after_use(*guess);
  }
  if (!next || next->gathered || next->holds_gradients()) return;
  if (residency_.could_fit(*next->budgets, next->bytes())) demand_gather(*next, key);
}

Claim Coordinator::saved(const Storage& storage, std::uint64_t sequence) {
  Unit& unit = *ShardBacking::of(storage).unit;
  check_usable(&unit);
  unit.last_claim = sequence;
  return unit.claims;
}

void Coordinator::pass_began(const Schedule& schedule) {
  check_usable();
  std::vector<PassPlan::Event> reads;
  std::vector<PassPlan::Event> contributions;
  for (const auto& [step, storage, descending, replayed] : schedule.reads) {
    if (storage->backing()->owners() != this) continue;
    const std::shared_ptr<Unit>& unit = ShardBacking::of(*storage).unit;
    const bool repeats = !reads.empty() && reads.back().step == step && reads.back().unit == unit;
    if (!repeats || !replayed) reads.push_back({step, unit, descending, replayed});
  }
  for (const Schedule::Event& event : schedule.contributions) {
    if (event.storage->backing()->owners() != this) continue;
    contributions.push_back({event.step, sums_for(*event.storage), event.descending});
  }
  passes_.emplace_back(std::move(reads), contributions);
  if (passes_.size() == 1) order_.begin_pass();
  last_pinned_ = nullptr;
}

void Coordinator::step_finished(std::size_t step) {
  passes_.back().step_finished(step);
  for (; !exceeded_.empty(); exceeded_.pop_back()) make_gradient_room(*exceeded_.back(), 0);
}

void Coordinator::pass_ended() noexcept {
  passes_.pop_back();
  if (passes_.empty()) order_.end_pass();
  last_pinned_ = nullptr;
}

}  // namespace shardgrad::detail
