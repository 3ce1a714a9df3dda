#include "shardgrad/sharding/protocol/rounds.h"

#include <algorithm>
#include <cstring>

#include "shardgrad/runtime/language/this_thread.h"
#include "shardgrad/runtime/reporting/fail.h"
#include "shardgrad/sharding/units/waiting.h"

namespace shardgrad::detail {

struct Rounds::Round {
  Demand mine;
  Demand merged{};
  bool arrived = false;
  bool launched = false;
  std::optional<Grant> grant{};
  /// Why this rank could not secure its buffers.
  std::string failure{};
};

namespace {

void merge_bytes(const void* from, void* into) {
  std::array<Demand, 2> demands;
  std::memcpy(&demands[0], from, sizeof(Demand));
  std::memcpy(&demands[1], into, sizeof(Demand));
  demands[0] = merge(demands[0], demands[1]);
  std::memcpy(into, demands.data(), sizeof(Demand));
}

/// Whether no gradient will be read: a rank is leaving and all others are at a meeting, or all
/// attend a report, which must get through when memory is short.
bool forgoes_reductions(const Demand& merged) {
  const bool reporting = merged.any(Demand::Reporting) && merged.agrees();
  return (merged.any(Demand::Leaving) || reporting) &&
         !merged.any(Demand::Working | Demand::Reading);
}

}  // namespace

Rounds::Rounds(Communicator& ranks, const Grant::Site& site, Order& order)
    : ranks_(ranks), site_(site), order_(order) {}

Rounds::~Rounds() = default;

Demand Rounds::working() const {
  Demand demand;
  demand.standing = reading() ? Standing::first() : order_.standing();
  demand.flags = Demand::Working;
  return demand;
}

bool Rounds::proposes(UnitId unit) const {
  return round_ && (round_->mine.gathers.contains(unit) || round_->mine.reductions.contains(unit));
}

Demand Rounds::run(const Demand& mine, FunctionRef<std::string()> waiting_for) {
  const Scoped waiting(ranks_.waiting_for, &waiting_for);
  begin(mine);
  return end();
}

void Rounds::propose(Demand mine) {
  mine.flags |= Demand::Proposing;
  begin(mine);
  in_step_ ? advance() : end_proposal();
}

bool Rounds::conclude() {
  if (!round_) return false;
  ++site_.stats.background_rounds;
  end_proposal();
  return true;
}

void Rounds::end_proposal() {
  const bool gathers = !round_->mine.gathers.empty();
  const UnitId first = (gathers ? round_->mine.gathers : round_->mine.reductions).begin()->id;
  const auto describe = [&] {
    return text("a {} of {}", gathers ? "gather" : "reduction",
                site_.units.find(first)->describe());
  };
  const FunctionRef<std::string()> waiting_for(describe);
  const Scoped waiting(ranks_.waiting_for, &waiting_for);
  end();
}

void Rounds::begin(Demand mine) {
  if (this_thread.round_in_flight != nullptr) this_thread.round_in_flight->conclude();
  if (mine.reductions.empty() && !reading()) mine.reductions = site_.sums.due();
  auto round = std::make_unique<Round>();
  round->mine = mine;
  secure_ahead(*round);

  Digest wish;
  for (const UnitSet::Entry& entry : mine.gathers) wish.add(entry.id);
  for (const UnitSet::Entry& entry : mine.reductions) {
    wish.add(~entry.id).add(site_.sums.shares(*site_.units.find(entry.id), mine) ? 1 : 0);
  }
  if (round->grant) wish.add(std::as_bytes(round->grant->confirmation()));
  round->merged = mine;
  round->merged.lowest_wish = round->merged.highest_wish = wish.value();
  if (!round->grant) round->merged.flags |= Demand::Unready;
  ranks_.start_merge(&round->merged, sizeof(Demand), merge_bytes);
  round_ = std::move(round);
  this_thread.round_in_flight = this;
}

void Rounds::secure_ahead(Round& round) {
  const auto has_terms = [this](const UnitSet::Entry& entry) {
    return site_.sums.has_terms(*site_.units.find(entry.id));
  };
  const Demand& mine = round.mine;
  if (!in_step_ || !mine.asks() ||
      !std::all_of(mine.reductions.begin(), mine.reductions.end(), has_terms)) {
    return;
  }
  try {
    round.grant.emplace(site_, mine, mine).secure();
  } catch (const OutOfMemory& cause) {
    round.failure = cause.what();
    round.grant.reset();
  }
}

void Rounds::advance() {
  if (round_ && !round_->arrived && ranks_.merged()) {
    const Demand& merged = round_->merged;
    round_->arrived = true;
    round_->launched =
        merged.unanimous() && !merged.any(Demand::Unready) && !forgoes_reductions(merged);
    if (round_->launched) round_->grant->launch();
  }
  site_.transport.advance();
}

bool Rounds::needs_polling() const {
  return (round_ && !round_->arrived) || site_.transport.needs_polling();
}

Demand Rounds::end() {
  {
    const Waiting waiting("round", site_.stats.round_wait_seconds);
    ranks_.wait([this] { return round_->arrived; });
  }
  const std::unique_ptr<Round> round = std::move(round_);
  this_thread.round_in_flight = nullptr;
  ++site_.stats.rounds;
  Demand& merged = round->merged;
  if (forgoes_reductions(merged)) merged.reductions = {};
  if (!merged.asks()) return merged;

  in_step_ = merged.unanimous();
  order_.hear(merged.gathers);
  if (round->launched) {
    round->grant->start();
  } else if (const std::optional<std::string> causes = start_confirmed(*round)) {
    in_step_ = false;
    // What the others wait for may fit without the proposal, so they ask again.
    if (merged.any(Demand::Proposing)) return merged;
    // A meeting is left by all or by none, or the ranks' meetings would fall out of step.
    constexpr std::uint64_t kElsewhere = Demand::Working | Demand::Reading;
    if (round->mine.any(kElsewhere) || !merged.any(kElsewhere)) {
      constexpr std::uint64_t kMore =
          kElsewhere | Demand::Abandoning | Demand::Failed | Demand::Raised;
      throw NoRoomToStart("a gather or reduction could not start:" + *causes,
                          merged.agrees() && !merged.any(kMore));
    }
  }
  return merged;
}

// Returns the ranks' causes if any could not secure its buffers.
std::optional<std::string> Rounds::start_confirmed(Round& round) {
  Grant& grant = round.grant.emplace(site_, round.mine, round.merged);
  // It was short of room for its own wishes, and those were not granted.
  if (round.mine.standing != round.merged.standing) round.failure.clear();
  try {
    if (round.failure.empty()) grant.secure();
  } catch (const OutOfMemory& cause) {
    round.failure = cause.what();
  }
  grant.confirmation()[0] = round.failure.empty() ? 0 : 1;
  {
    const Waiting waiting("round", site_.stats.round_wait_seconds);
    ranks_.any(grant.confirmation());
  }
  if (grant.confirmation()[0] == 0) {
    grant.start();
    return std::nullopt;
  }
  site_.residency.drop_unpinned();
  return list_by_rank(ranks_.gather_texts(round.failure));
}

}  // namespace shardgrad::detail
