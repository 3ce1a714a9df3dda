#pragma once

#include "shardgrad/runtime/ranks/communicator.h"
#include "shardgrad/sharding/policy/order.h"
#include "shardgrad/sharding/protocol/grant.h"

namespace shardgrad::detail {

/// A round's transfers found no room.
struct NoRoomToStart : OutOfMemory {
  NoRoomToStart(const std::string& message, bool plain)
      : OutOfMemory(message), at_plain_meeting(plain) {}

  /// Whether all ranks were at the same meeting, and none had failed or raised its flag.
  bool at_plain_meeting;
};

/// Rounds, in which all ranks agree on the next transfers and start them:
///
/// 1. The ranks' demands are merged into one, by the rule of policy/demand.h.
/// 2. If that grants any transfer, each rank secures the buffers for all of them.
/// 3. The ranks confirm that all could, or else throw `OutOfMemory`.
/// 4. Each starts the same transfers in the same order, whether or not it wanted them.
///
/// Ranks that last asked for the very same are *in step*, and expect to do so again. Each then
/// secures its buffers first. If they do ask for the same, 2 and 3 fall away, and the transfers
/// begin as soon as the merge is done. So such a round can stay *in flight* while the rank
/// computes. Its results count only from when the program *concludes* it, which no timing decides.
class Rounds final : public Background {
 public:
  Rounds(Communicator& ranks, const Grant::Site& site, Order& order);
  ~Rounds() override;

  /// One round, from start to end. Whatever sums are due ride along with `mine`, which must have
  /// been made with no round in flight. Returns the merged demand.
  Demand run(const Demand& mine, FunctionRef<std::string()> waiting_for);
  /// The same for transfers that nothing waits for yet. In step, it leaves the round in flight.
  /// If any rank is short of memory, the round is dropped and none throws.
  void propose(Demand mine);
  /// Ends the round that is in flight. False if there is none.
  bool conclude();
  bool in_step() const { return in_step_; }
  /// Whether the round in flight asks to gather the unit, or to reduce it.
  bool proposes(UnitId unit) const;
  /// The demand of a rank that is computing, for the caller to add its wishes to.
  Demand working() const;

  /// While an op reads a gradient, nothing may be added to any. So this rank's demands come before
  /// all others, and it asks for no reduction.
  void begin_reading() { ++readers_; }
  void end_reading() noexcept { --readers_; }
  bool reading() const { return readers_ > 0; }

  void advance() override;
  bool needs_polling() const override;

 private:
  struct Round;

  void begin(Demand mine);
  void secure_ahead(Round& round);
  void end_proposal();
  Demand end();
  std::optional<std::string> start_confirmed(Round& round);

  Communicator& ranks_;
  Grant::Site site_;
  Order& order_;
  std::unique_ptr<Round> round_;
  bool in_step_ = true;
  int readers_ = 0;
};

}  // namespace shardgrad::detail
