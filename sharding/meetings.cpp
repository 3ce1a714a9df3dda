// Waiting for every rank: meetings, reads of gradients, and the shutdown.

#include "shardgrad/runtime/fail.h"
#include "shardgrad/sharding/coordinator.h"

namespace shardgrad::detail {

Demand Coordinator::wait_for_all(Demand mine, FunctionRef<std::string()> waiting_for) {
  mine.key = Key::last();
  while (true) {
    const Demand merged = round(mine, waiting_for);
    if (!merged.settled()) continue;
    sums_.finish_all();
    if (mine.any(Demand::Reading) || !merged.any(Demand::Reading)) return merged;
  }
}

void Coordinator::settle() {
  check_usable();
  Demand mine;
  mine.flags = Demand::Reading;
  wait_for_all(mine, [] { return std::string("the other ranks, to read a gradient"); });
}

bool Coordinator::attend(const Meeting& meeting, std::uint64_t flags) {
  check_usable();
  const TraceSpan traced("meeting", meeting.kind());
  Demand mine;
  mine.flags = flags;
  if (!meeting.failure().empty()) mine.flags |= Demand::Failed;
  if (meeting.out_of_memory()) mine.flags |= Demand::NoRoom;
  if (meeting.flagged()) mine.flags |= Demand::Raised;
  if (units_.all_held()) mine.flags |= Demand::HoldsAll;
  mine.lowest_meeting = mine.highest_meeting = meeting.identity();
  const Demand merged = wait_for_all(mine, [&] { return "the meeting: " + meeting.describe(); });

  // A prefetch that nothing came to use must not be in flight while the host runs its own MPI.
  residency_.finish_all();
  residency_.drop_unclaimed();
  order_.meet();
  ++meetings_;
  last_pinned_ = nullptr;
  if (!merged.any(Demand::HoldsAll)) retire();

  if (merged.lowest_meeting != merged.highest_meeting) {
    std::string mine_described = meeting.describe();
    if (!meeting.failure().empty()) mine_described += ", after " + meeting.failure();
    const std::string message =
        "the ranks are at different meetings; every rank must make these calls in the same order, "
        "with the same arguments:" +
        list_by_rank(ranks_->exchange(mine_described));
    if (merged.any(Demand::Leaving)) close("its World has ended, since " + message);
    throw Error(message);
  }
  if (merged.any(Demand::Failed) && !merged.any(Demand::Leaving)) {
    const std::string message =
        text("{} failed:{}", meeting.kind(), list_by_rank(ranks_->exchange(meeting.failure())));
    // All ranks must take the same handler, or they could not go on together.
    if (merged.any(Demand::NoRoom)) throw OutOfMemory(message);
    throw Error(message);
  }
  return merged.any(Demand::Raised);
}

void Coordinator::retire() {
  std::vector<std::uint8_t> held = units_.held();
  ranks_->any(held);
  for (const std::shared_ptr<Unit>& unit : units_.retire(held)) {
    residency_.drop(*unit);
    order_.forget(unit->id);
  }
}

std::optional<std::string> Coordinator::shut_down(const char* how) noexcept {
  std::optional<std::string> problem;
  while (!closed_) {
    try {
      Meeting meeting("the end of its World");
      if (how != nullptr) meeting.failed(Error(how));
      attend(meeting, Demand::Leaving);
      if (trace_) trace_->write(*ranks_);
    } catch (const OutOfMemory&) {
      continue;  // whoever asked for that transfer has thrown too, and may ask for less
    } catch (const std::exception& cause) {
      problem = cause.what();
    }
    close(
        "its World has ended, and the shards with it; make the World before the model is "
        "sharded, and keep it as long");
  }
  return problem;
}

void Coordinator::close(std::string reason) noexcept {
  if (closed_) return;
  closed_ = std::move(reason);
  sums_.discard();
  for (const auto& [id, unit] : units_.all()) {
    residency_.drop(*unit);
    for (Slot& slot : unit->slots) slot.piece = {};
  }
  units_ = {};
  progress_.reset();
  ranks_->transport = nullptr;
  ranks_->ended = true;
  transport_.reset();
  trace_.reset();
}

}  // namespace shardgrad::detail
