// Turning a failure on some ranks into one error on all.
//
// A rank that throws comes to the closing meeting early. The others meet it there with some meeting
// of their own, throw a mismatch, and come too. It attends again until they have. So the cause lies
// with the ranks that have attended most often.

#include <algorithm>

#include "shardgrad/runtime/reporting/fail.h"
#include "shardgrad/sharding/tensors/shards.h"
#include "shardgrad/sharding/world.h"

namespace shardgrad {

using namespace detail;

namespace {

/// What a rank brings to the closing meeting.
struct Report {
  /// 0 for a rank that has not thrown.
  std::uint64_t attendances = 0;
  std::uint64_t out_of_memory = 0;
};

/// Every rank's report.
std::vector<Report> all_reports(Communicator& ranks, Report mine) {
  std::vector<Report> reports(ranks.size());
  reports[ranks.rank()] = mine;
  const std::span bytes = std::as_writable_bytes(std::span(reports));
  ranks.any({reinterpret_cast<std::uint8_t*>(bytes.data()), bytes.size()});
  return reports;
}

[[noreturn]] void throw_first_cause(Communicator& ranks, Report mine, const std::string& cause) {
  const std::vector<Report> reports = all_reports(ranks, mine);
  const auto fewer = [](Report a, Report b) { return a.attendances < b.attendances; };
  const auto first = std::max_element(reports.begin(), reports.end(), fewer);
  const std::ptrdiff_t rank = first - reports.begin();
  const std::vector<std::string> causes = ranks.gather_texts(cause);
  const bool shared = std::count(causes.begin(), causes.end(), causes[rank]) == ranks.size();
  const std::string message = (shared ? "" : text("on rank {}: ", rank)) + causes[rank];
  if (first->out_of_memory != 0) throw OutOfMemory(message);
  throw Error(message);
}

}  // namespace

void World::together(const std::function<void()>& work) {
  shards_->meet(Meeting("together"));
  Meeting closing("the end of together");
  try {
    work();
  } catch (const std::exception& cause) {
    closing.failed(cause);
  } catch (...) {
    closing.failed(Error("an exception of an unknown type"));
  }
  const bool failed = !closing.failure().empty();

  Coordinator& coordinator = shards_->coordinator();
  std::optional<Meetings::Outcome> outcome;
  std::uint64_t attendances = 0;
  while (!outcome || outcome->mismatch) {
    try {
      outcome = coordinator.attend(closing.flag(attendances++ > 0), Meetings::Purpose::Report);
    } catch (const OutOfMemory&) {
      continue;  // the ranks whose meeting needed that reduction have thrown too
    }
  }
  if (!outcome->failure && !outcome->raised) return;
  if (!outcome->failure) fail("together: the ranks ended at different points");
  throw_first_cause(coordinator.ranks(),
                    {failed ? attendances : 0, closing.out_of_memory() ? 1U : 0U},
                    closing.failure());
}

}  // namespace shardgrad
