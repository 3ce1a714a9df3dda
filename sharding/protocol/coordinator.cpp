#include "shardgrad/sharding/protocol/coordinator.h"

#include "shardgrad/runtime/memory/offloaded.h"
#include "shardgrad/runtime/reporting/fail.h"
#include "shardgrad/sharding/tensors/shard_backing.h"
#include "shardgrad/sharding/units/waiting.h"

namespace shardgrad::detail {

Coordinator::Coordinator(std::unique_ptr<Communicator> ranks, Device device,
                         const std::string& trace_path)
    : ranks_(std::move(ranks)),
      trace_(TraceFile::open(*ranks_, trace_path)),
      everyone_{ranks_->rank(), ranks_->size(), ranks_->size(), device},
      transport_(driver(device).connect(*ranks_, device)) {
  ranks_->background = &rounds_;
}

void Coordinator::connect(const Placement& placement) {
  if (!placement.replicated()) return;
  transport_->connect(placement.group());
  transport_->connect(placement.replicas());
}

void Coordinator::transfer(std::initializer_list<Collective> collectives) {
  transport_->connect(collectives.begin()->team);
  const Waiting waiting("transfer", stats_.transfer_wait_seconds);
  transport_->follow_stream();
  const std::unique_ptr<Transfer> started = transport_->start(collectives);
  stats_.sent_bytes += started->sent_bytes;
  started->finish();
}

void Coordinator::exchange(Team team, std::span<const Delivery> sends,
                           std::span<const Delivery> receives) {
  const Waiting waiting("transfer", stats_.transfer_wait_seconds);
  transport_->connect(team);
  transport_->exchange(team, sends, receives);
  for (const Delivery& sent : sends) stats_.sent_bytes += sent.bytes.size();
}

WorldStats Coordinator::stats() const {
  WorldStats stats = stats_;
  for (const std::shared_ptr<Unit>& unit : units_.all()) {
    ++stats.units;
    if (!unit->placement.home) continue;
    for (const Member& member : unit->members) {
      const Offloaded* piece = offloaded(member.piece());
      if (piece != nullptr && piece->takes_room()) stats.offloaded_bytes += member.piece().bytes();
    }
  }
  stats.claimed_units = residency_.claimed_units();
  return stats;
}

void Coordinator::reset_stats() {
  stats_.rounds = stats_.gathers = stats_.evictions = stats_.reductions = 0;
  stats_.background_rounds = stats_.sent_bytes = 0;
  stats_.round_wait_seconds = stats_.transfer_wait_seconds = 0;
  stats_.peak_gathered_bytes = stats_.gathered_bytes;
  stats_.peak_gradient_bytes = stats_.gradient_bytes;
}

void Coordinator::check_usable(const Unit* unit) const {
  const auto what = [unit] { return unit != nullptr ? unit->describe() : "sharded tensors"; };
  if (!on_own_thread()) {
    fail("{}: only the thread that made a World may use what is sharded in it", what());
  }
  if (closed_) fail("{}: {}", what(), *closed_);
}

Meetings::Outcome Coordinator::attend(const Meeting& meeting, Meetings::Purpose purpose) {
  check_usable();
  Meetings::Outcome outcome = meetings_.attend(meeting, purpose);
  if (!meeting.is_in_passing()) gathering_.restart();
  if (outcome.mismatch && outcome.leaving) {
    close("its World has ended, since " + *outcome.mismatch);
    throw Error(*outcome.mismatch);
  }
  return outcome;
}

bool Coordinator::meet(const Meeting& meeting) {
  const Meetings::Outcome outcome = attend(meeting, Meetings::Purpose::Work);
  if (outcome.mismatch) throw Error(*outcome.mismatch);
  // All ranks must take the same handler, or they could not go on together.
  if (outcome.failure && outcome.out_of_memory) throw OutOfMemory(*outcome.failure);
  if (outcome.failure) throw Error(*outcome.failure);
  return outcome.raised;
}

void Coordinator::abandon(const Meeting& failed) {
  try {
    attend(failed, Meetings::Purpose::Abandon);
  } catch (const Error&) {
    // The others have thrown this too.
  }
}

void Coordinator::settle() {
  check_usable();
  meetings_.settle();
}

Claim Coordinator::saved(const Storage& storage, std::uint64_t sequence) {
  const Unit& unit = *ShardBacking::of(storage).unit;
  check_usable(&unit);
  return residency_.claim(unit, sequence);
}

void Coordinator::pass_began(const Schedule& schedule) {
  check_usable();
  const auto own_unit = [this](const Schedule::Event& event) {
    const Unit* unit = ShardBacking::of(*event.storage).unit.get();
    return &observer_of(*event.storage) == this ? unit : nullptr;
  };
  std::vector<PassPlan::Event> reads;
  for (const Schedule::Event& event : schedule.reads) {
    const Unit* unit = own_unit(event);
    if (unit == nullptr) continue;
    const bool repeats =
        !reads.empty() && reads.back().task == event.task && reads.back().unit == unit->id;
    if (repeats && event.replayed) continue;
    reads.push_back({event.task, unit->id, event.descending, event.replayed});
  }
  std::vector<PassPlan::Event> contributions;
  bool adds_to_gradients = false;
  for (const Schedule::Event& event : schedule.contributions) {
    const Unit* unit = own_unit(event);
    if (unit == nullptr) continue;
    adds_to_gradients = adds_to_gradients || unit->role == Unit::Role::Values;
    contributions.push_back({event.task, reducing_.sums_for(*unit).id, event.descending});
  }
  passes_.begin({std::move(reads), contributions});
  if (passes_.depth() == 1) {
    if (adds_to_gradients) meetings_.note_pass();
    order_.begin_pass();
    reducing_.pass_began(contributions);
  }
  gathering_.restart();
}

void Coordinator::task_finished(std::size_t task) {
  sums_.reconsider(passes_.innermost().task_finished(task));
  reducing_.task_finished();
}

void Coordinator::pass_ended() noexcept {
  sums_.reconsider(passes_.innermost().task_finished(SIZE_MAX - 1));
  passes_.end();
  if (passes_.depth() == 0) order_.end_pass();
  gathering_.restart();
}

std::optional<std::string> Coordinator::shut_down(const char* how) noexcept {
  std::optional<std::string> problem;
  while (!closed_) {
    try {
      Meeting meeting("the end of its World");
      if (how != nullptr) meeting.failed(Error(how));
      attend(meeting, Meetings::Purpose::Leave);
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
  for (const std::shared_ptr<Unit>& unit : units_.all()) {
    residency_.forget(*unit);
    for (Member& member : unit->members) member.set_piece({});
  }
  units_.clear();
  progress_.reset();
  ranks_->background = nullptr;
  ranks_->ended = true;
  transport_.reset();
  trace_.reset();
}

}  // namespace shardgrad::detail
