#include "shardgrad/sharding/protocol/rounds.h"

#include <algorithm>
#include <cstring>

#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/runtime/reporting/fail.h"
#include "shardgrad/runtime/reporting/trace.h"

namespace shardgrad::detail {

struct Rounds::Grant {
  struct Gather {
    std::shared_ptr<Unit> unit;
    std::unique_ptr<FullBuffer> kept;  ///< Null if this rank only serves the others.
  };
  /// What this rank only serves passes through one buffer of each type, the largest that it needs.
  using Scratch = std::map<DType, std::unique_ptr<FullBuffer>>;

  std::vector<Gather> gathers;
  std::vector<Sums::Granted> reductions;
  Scratch gather_scratch;
  Scratch gradient_scratch;
  /// Whether the rank failed to secure its buffers, and then the reductions' touched bits.
  std::vector<std::uint8_t> confirmation;
};

namespace {

void merge_bytes(const void* from, void* into) {
  std::array<Demand, 2> demands;
  std::memcpy(&demands[0], from, sizeof(Demand));
  std::memcpy(&demands[1], into, sizeof(Demand));
  demands[0] = merge(demands[0], demands[1]);
  std::memcpy(into, demands.data(), sizeof(Demand));
}

void secure_scratch(std::map<DType, std::unique_ptr<FullBuffer>>& scratch,
                    std::vector<const Unit*> units, FullBuffer::Purpose purpose,
                    WorldStats& stats) {
  std::sort(units.begin(), units.end(),
            [](const Unit* a, const Unit* b) { return a->bytes() > b->bytes(); });
  for (const Unit* unit : units) {
    std::unique_ptr<FullBuffer>& buffer = scratch[unit->dtype];
    if (!buffer) buffer = std::make_unique<FullBuffer>(*unit, purpose, stats);
  }
}

}  // namespace

Demand Rounds::working() const {
  Demand demand;
  demand.standing = reading() ? Standing::first() : order_.standing();
  demand.flags = Demand::Working;
  return demand;
}

Demand Rounds::run(Demand mine, FunctionRef<std::string()> waiting_for) {
  const Scoped waiting(ranks_.waiting_for, &waiting_for);
  if (mine.reductions.empty() && !reading()) mine.reductions = sums_.due();
  Demand merged = mine;
  {
    const TraceSpan traced("wait", "round");
    ranks_.merge(&merged, sizeof merged, merge_bytes);
  }
  ++stats_.rounds;
  // Once a rank is leaving and all others are at a meeting, no gradient will be read again.
  // Nor is one read by a report that all attend, which must get through when memory is short.
  const bool reporting =
      merged.any(Demand::Reporting) && merged.lowest_meeting == merged.highest_meeting;
  if ((merged.any(Demand::Leaving) || reporting) &&
      !merged.any(Demand::Working | Demand::Reading)) {
    merged.reductions = {};
  }
  if (merged.gathers.empty() && merged.reductions.empty()) return merged;

  order_.hear(merged.gathers);
  Grant grant;
  std::string failure;
  try {
    secure(mine, merged, grant);
  } catch (const OutOfMemory& cause) {
    failure = cause.what();
    grant.confirmation[0] = 1;
  }
  ranks_.any(grant.confirmation);
  if (grant.confirmation[0] != 0) {
    residency_.drop_unpinned();
    const std::string causes = list_by_rank(ranks_.gather_texts(failure));
    // A meeting is left by all or by none, or the ranks' meetings would fall out of step.
    constexpr std::uint64_t kElsewhere = Demand::Working | Demand::Reading;
    if (!mine.any(kElsewhere) && merged.any(kElsewhere)) return merged;
    throw OutOfMemory("a gather or reduction could not start:" + causes);
  }
  start(mine, grant);
  return merged;
}

void Rounds::secure(const Demand& mine, const Demand& merged, Grant& grant) {
  std::size_t bits = 1;
  for (const UnitSet::Entry& entry : merged.reductions) {
    bits += grant.reductions.emplace_back(Sums::Granted{units_.find(entry.id), {}, {}})
                .unit->members.size();
  }
  grant.confirmation.resize(bits);
  for (const UnitSet::Entry& entry : merged.gathers) {
    grant.gathers.push_back({units_.find(entry.id), {}});
  }

  // Another rank's unit is kept too if there is room, since this rank may be about to need it.
  std::vector<const Unit*> served;
  for (const bool own : {true, false}) {
    for (auto& [unit, kept] : grant.gathers) {
      if (mine.gathers.contains(unit->id) != own) continue;
      const bool welcome = mine.any(Demand::Working) && unit->role != Unit::Role::Gradients &&
                           !residency_.gathered(*unit) &&
                           unit->budgets->gathers.fits(unit->bytes());
      if (own) residency_.make_room(*unit->budgets, unit->bytes());
      if (own || welcome) {
        kept = std::make_unique<FullBuffer>(*unit, FullBuffer::Purpose::Gather, stats_);
      } else {
        served.push_back(unit.get());
      }
    }
  }
  secure_scratch(grant.gather_scratch, std::exchange(served, {}), FullBuffer::Purpose::Gather,
                 stats_);

  std::span<std::uint8_t> touched = std::span(grant.confirmation).subspan(1);
  for (Sums::Granted& reduction : grant.reductions) {
    reduction.touched = touched.first(reduction.unit->members.size());
    touched = touched.subspan(reduction.touched.size());
    sums_.secure(reduction);
    if (!sums_.has_terms(*reduction.unit)) served.push_back(reduction.unit.get());
  }
  secure_scratch(grant.gradient_scratch, served, FullBuffer::Purpose::Gradient, stats_);
}

void Rounds::start(const Demand& mine, Grant& grant) {
  for (auto& [unit, kept] : grant.gathers) {
    unit->trace("gather", !mine.gathers.contains(unit->id) ? "another rank"
                          : residency_.pinned(unit->id)    ? "miss"
                                                           : "prefetch");
    FullBuffer& buffer = kept ? *kept : *grant.gather_scratch[unit->dtype];
    for (std::size_t i = 0; i < unit->members.size(); ++i) {
      const Array& piece = unit->members[i].piece();
      if (piece.defined()) assign(buffer.part(unit->own_place(i)), piece);
    }
    buffer.start(unit->placement->transport->all_gather(buffer.data(), unit->layout->section(),
                                                        unit->dtype));
    kept ? residency_.admit(*unit, std::move(kept)) : buffer.finish();
    ++stats_.gathers;
  }
  for (Sums::Granted& reduction : grant.reductions) {
    Unit& unit = *reduction.unit;
    unit.trace("reduce", !sums_.has_terms(unit) ? "another rank"
                         : sums_.complete(unit) ? "complete"
                                                : "budget");
    residency_.drop(unit);
    if (sums_.has_terms(unit)) {
      sums_.start(reduction);
    } else {
      sums_.serve(reduction, *grant.gradient_scratch[unit.dtype]);
    }
    ++stats_.reductions;
  }
}

}  // namespace shardgrad::detail
