#include "shardgrad/sharding/protocol/meetings.h"

#include <algorithm>

#include "shardgrad/runtime/reporting/fail.h"
#include "shardgrad/runtime/reporting/trace.h"
#include "shardgrad/runtime/reporting/warn.h"

namespace shardgrad::detail {

Demand Meetings::wait_for_all(Demand mine, bool reads_gradients,
                              FunctionRef<std::string()> waiting_for) {
  mine.standing = Standing::last();
  mine.passes = passes_;
  if (reads_gradients) mine.flags |= Demand::Using;
  while (true) {
    // In the middle of a pass a gradient is what has been added so far, as it is without sharding.
    if (reads_gradients) mine.reductions = sums_.unreduced();
    const Demand merged = rounds_.run(mine, waiting_for);
    if (!merged.settled()) continue;
    sums_.finish_all();
    if (merged.any(Demand::Using)) sums_.note_use();
    if (mine.any(Demand::Reading) || !merged.any(Demand::Reading)) return merged;
  }
}

void Meetings::settle() {
  rounds_.conclude();
  Demand mine;
  mine.flags = Demand::Reading;
  const Demand merged =
      wait_for_all(mine, true, [] { return std::string("the other ranks, to read a gradient"); });
  const bool behind = merged.passes > passes_;
  // Ranks that all read have come to one place in the program, however many batches each had.
  // Unless this one goes on to more passes and another read: then theirs was that later one.
  if (!merged.meets()) {
    read_behind_ = read_behind_ || behind;
    passes_ = 0;
  } else if (behind || (read_behind_ && passes_ > 0)) {
    fail(
        "grad(): another rank has gone on to more backward passes than this one had run when it "
        "read a gradient, which may so include later batches; read it on every rank, or call "
        "world.barrier() on every rank before and after the read");
  }
}

Meetings::Outcome Meetings::attend(const Meeting& meeting, Purpose purpose) {
  const TraceSpan traced("meeting", meeting.kind());
  rounds_.conclude();
  Demand mine;
  if (purpose == Purpose::Leave) mine.flags |= Demand::Leaving;
  if (purpose == Purpose::Report) mine.flags |= Demand::Reporting;
  if (purpose == Purpose::Abandon) mine.flags |= Demand::Abandoning;
  if (!meeting.failure().empty()) mine.flags |= Demand::Failed;
  if (meeting.out_of_memory()) mine.flags |= Demand::NoRoom;
  if (meeting.flagged()) mine.flags |= Demand::Raised;
  if (dropped().empty()) mine.flags |= Demand::HoldsAll;
  if (holds_warnings()) mine.flags |= Demand::Warning;
  mine.lowest_meeting = mine.highest_meeting = meeting.identity();
  mine.balance = meeting.balance();
  const Demand merged = wait_for_all(mine, meeting.on_tensors(),
                                     [&] { return "the meeting: " + meeting.describe(); });

  // A prefetch that nothing came to use must not be in flight while the host runs its own MPI.
  residency_.finish_gathers();
  if (merged.any(Demand::NoRoom)) residency_.drop_unpinned();
  if (!meeting.is_in_passing()) order_.meet();
  ++count_;
  passes_ = 0;
  read_behind_ = false;
  if (!merged.any(Demand::HoldsAll)) retire();
  if (merged.any(Demand::Warning)) {
    const std::vector<std::string> warnings = ranks_.gather_texts(take_held_warnings());
    if (ranks_.rank() == 0) print_warnings(warnings);
  }
  return outcome_of(meeting, merged);
}

// A unit retires when every rank has dropped it, so rank 0's list has all that may.
void Meetings::retire() {
  const std::vector<UnitId> own = dropped();
  std::array count{own.size()};
  ranks_.broadcast(std::as_writable_bytes(std::span(count)), 0);
  std::vector<UnitId> candidates = own;
  candidates.resize(count[0]);
  ranks_.broadcast(std::as_writable_bytes(std::span(candidates)), 0);
  std::vector<std::uint8_t> held;
  held.reserve(candidates.size());
  for (const UnitId id : candidates) {
    held.push_back(std::binary_search(own.begin(), own.end(), id) ? 0 : 1);
  }
  ranks_.any(held);
  for (std::size_t i = 0; i < held.size(); ++i) {
    if (held[i] != 0) continue;
    for (const std::shared_ptr<Unit>& unit : units_.retire(candidates[i])) {
      residency_.forget(*unit);
      sums_.forget(*unit);
      order_.forget(unit->id);
    }
  }
}

std::vector<UnitId> Meetings::dropped() {
  return units_.dropped([this](const Unit& unit) { return sums_.started(unit); });
}

Meetings::Outcome Meetings::outcome_of(const Meeting& meeting, const Demand& merged) {
  Outcome outcome{
      {}, {}, merged.any(Demand::NoRoom), merged.any(Demand::Raised), merged.any(Demand::Leaving)};
  const bool abandoned =
      merged.any(Demand::Abandoning) && !merged.any(Demand::Leaving | Demand::Reporting);
  if (!merged.agrees() && !abandoned) {
    std::string mine = meeting.describe();
    if (!meeting.failure().empty()) mine += ", after " + meeting.failure();
    outcome.mismatch =
        "the ranks are at different meetings; every rank must make these calls in the same order, "
        "with the same arguments:" +
        list_by_rank(ranks_.gather_texts(mine));
  } else if (merged.any(Demand::Failed) && !outcome.leaving) {
    outcome.failure =
        text("{} failed:{}", meeting.kind(), list_by_rank(ranks_.gather_texts(meeting.failure())));
  }
  return outcome;
}

}  // namespace shardgrad::detail
