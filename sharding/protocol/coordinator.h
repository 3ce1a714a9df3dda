#pragma once

#include <thread>

#include "shardgrad/runtime/ranks/membership.h"
#include "shardgrad/runtime/ranks/progress.h"
#include "shardgrad/sharding/process/trace_file.h"
#include "shardgrad/sharding/protocol/gathering.h"
#include "shardgrad/sharding/protocol/reducing.h"

namespace shardgrad::detail {

/// One rank's side of a World: the parts of the protocol, their lifetime, and the engine's news.
///
///     Gathering, Reducing, Meetings    decide what this rank asks for
///     Rounds                           agrees on that with the others, in the background if it can
///     Grant                            secures their buffers, and calls the transport
///     Residency, Sums                  keep the gathered copies, and the unreduced gradients
///
/// Each part uses only those below it, and all decide by program order alone.
class Coordinator final : public NodeObserver, Immovable {
 public:
  /// Writes a trace to `trace_path` at the shutdown, unless that is empty.
  Coordinator(std::unique_ptr<Communicator> ranks, Device device, const std::string& trace_path);

  /// Those who agree: every rank of the World.
  Communicator& ranks() const { return *ranks_; }
  /// The placement in which they are one group.
  const Placement& everyone() const { return everyone_; }
  /// Readies the transport for a placement. Every rank calls it, right after a meeting.
  void connect(const Placement& placement);
  /// Runs collectives on a plain buffer to their end. Every rank calls it, right after a meeting.
  void transfer(std::initializer_list<Collective> collectives);
  /// The same for `Transport::exchange`.
  void exchange(Team team, std::span<const Delivery> sends, std::span<const Delivery> receives);
  Rounds& rounds() { return rounds_; }
  Units& units() { return units_; }
  Residency& residency() { return residency_; }
  Gathering& gathering() { return gathering_; }
  Reducing& reducing() { return reducing_; }

  WorldStats stats() const;
  void reset_stats();
  bool on_own_thread() const { return std::this_thread::get_id() == thread_; }
  bool usable() const { return on_own_thread() && !closed_; }
  /// Throws on another thread, or after the shutdown.
  void check_usable(const Unit* unit = nullptr) const;

  /// Attends a meeting. If another rank is leaving instead, that ends the World, and throws.
  Meetings::Outcome attend(const Meeting& meeting, Meetings::Purpose purpose);
  /// The same, but throws unless all went well. Returns whether any rank raised the flag.
  bool meet(const Meeting& meeting);
  /// Drops this rank's unreduced terms for a member of a unit of gradients.
  void discard_terms(const Unit& unit, std::size_t member) { sums_.discard(unit, member); }
  /// Attends the meeting that the others come to next, whichever that is, and has them throw.
  void abandon(const Meeting& failed);
  void settle();
  std::uint64_t meetings() const { return meetings_.count(); }

  Claim saved(const Storage& storage, std::uint64_t sequence) override;
  void pass_began(const Schedule& schedule) override;
  void task_finished(std::size_t task) override;
  void pass_ended() noexcept override;

  /// Serves the others until they have all come to a meeting, and frees every shard. Returns what
  /// went wrong if theirs was not the shutdown.
  std::optional<std::string> shut_down(const char* how) noexcept;
  void note_sharding() {
    if (membership_) membership_->has_sharded = true;
  }
  /// Ends all use of MPI.
  void disconnect() noexcept {
    membership_.reset();
    ranks_.reset();
  }

 private:
  void close(std::string reason) noexcept;

  std::unique_ptr<Communicator> ranks_;
  std::optional<Membership> membership_{std::in_place, ranks_->rank(), ranks_->size()};
  std::thread::id thread_ = std::this_thread::get_id();
  std::unique_ptr<TraceFile> trace_;
  Placement everyone_;
  std::unique_ptr<Transport> transport_;  // null once the World has ended
  std::optional<std::string> closed_;

  WorldStats stats_;
  Units units_;
  Order order_;
  Passes passes_;
  Residency residency_{stats_, passes_};
  Sums sums_{stats_, passes_};
  Rounds rounds_{*ranks_, {*transport_, stats_, units_, residency_, sums_}, order_};
  Meetings meetings_{*ranks_, rounds_, units_, order_, residency_, sums_};
  Gathering gathering_{rounds_, meetings_, units_, order_, passes_, residency_};
  Reducing reducing_{rounds_, units_, order_, passes_, sums_};
  std::optional<Progress> progress_{std::in_place, rounds_, transport_->wants_poller()};
};

}  // namespace shardgrad::detail
