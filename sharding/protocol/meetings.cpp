#include "shardgrad/sharding/protocol/meetings.h"

#include "shardgrad/runtime/reporting/fail.h"
#include "shardgrad/runtime/reporting/trace.h"

namespace shardgrad::detail {

Demand Meetings::wait_for_all(Demand mine, FunctionRef<std::string()> waiting_for) {
  mine.standing = Standing::last();
  while (true) {
    const Demand merged = rounds_.run(mine, waiting_for);
    if (!merged.settled()) continue;
    sums_.finish_all();
    if (mine.any(Demand::Reading) || !merged.any(Demand::Reading)) return merged;
  }
}

void Meetings::settle() {
  Demand mine;
  mine.flags = Demand::Reading;
  wait_for_all(mine, [] { return std::string("the other ranks, to read a gradient"); });
}

Meetings::Outcome Meetings::attend(const Meeting& meeting, Purpose purpose) {
  const TraceSpan traced("meeting", meeting.kind());
  const auto has_terms = [this](const Unit& unit) { return sums_.started(unit); };
  Demand mine;
  if (purpose == Purpose::Leave) mine.flags |= Demand::Leaving;
  if (purpose == Purpose::Report) mine.flags |= Demand::Reporting;
  if (!meeting.failure().empty()) mine.flags |= Demand::Failed;
  if (meeting.out_of_memory()) mine.flags |= Demand::NoRoom;
  if (meeting.flagged()) mine.flags |= Demand::Raised;
  if (units_.all_held(has_terms)) mine.flags |= Demand::HoldsAll;
  mine.lowest_meeting = mine.highest_meeting = meeting.identity();
  const Demand merged = wait_for_all(mine, [&] { return "the meeting: " + meeting.describe(); });

  // A prefetch that nothing came to use must not be in flight while the host runs its own MPI.
  residency_.settle();
  order_.meet();
  ++count_;
  if (!merged.any(Demand::HoldsAll)) retire(has_terms);
  return outcome_of(meeting, merged);
}

void Meetings::retire(Units::InUse in_use) {
  std::vector<std::uint8_t> held = units_.held(in_use);
  ranks_.any(held);
  for (const std::shared_ptr<Unit>& unit : units_.retire(held)) {
    residency_.forget(*unit);
    order_.forget(unit->id);
  }
}

Meetings::Outcome Meetings::outcome_of(const Meeting& meeting, const Demand& merged) {
  Outcome outcome{
      {}, {}, merged.any(Demand::NoRoom), merged.any(Demand::Raised), merged.any(Demand::Leaving)};
  if (merged.lowest_meeting != merged.highest_meeting) {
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
