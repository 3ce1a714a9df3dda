#pragma once

#include "shardgrad/runtime/ranks/communicator.h"
#include "shardgrad/sharding/policy/order.h"
#include "shardgrad/sharding/protocol/residency.h"
#include "shardgrad/sharding/protocol/sums.h"
#include "shardgrad/sharding/units/units.h"

namespace shardgrad::detail {

/// Rounds, in which all ranks agree on the next transfers and start them:
///
/// 1. The ranks' demands are merged into one, by the rule of policy/demand.h.
/// 2. If that grants any transfer, each rank secures the buffers for all of them.
/// 3. The ranks confirm that all could, or else throw `OutOfMemory`.
/// 4. Each starts the same transfers in the same order, whether or not it wanted them.
///
/// A round blocks. Only the transfers go on in the background.
class Rounds : Immovable {
 public:
  Rounds(Communicator& ranks, WorldStats& stats, Units& units, Order& order, Residency& residency,
         Sums& sums)
      : ranks_(ranks),
        stats_(stats),
        units_(units),
        order_(order),
        residency_(residency),
        sums_(sums) {}

  /// One round. Whatever sums are due ride along with `mine`. Returns the merged demand.
  Demand run(Demand mine, FunctionRef<std::string()> waiting_for);
  /// The demand of a rank that is computing, for the caller to add its wishes to.
  Demand working() const;

  /// While an op reads a gradient, nothing may be added to any. So this rank's demands come before
  /// all others, and it asks for no reduction.
  void begin_reading() { ++readers_; }
  void end_reading() noexcept { --readers_; }
  bool reading() const { return readers_ > 0; }

 private:
  struct Grant;

  void secure(const Demand& mine, const Demand& merged, Grant& grant);
  void start(const Demand& mine, Grant& grant);

  Communicator& ranks_;
  WorldStats& stats_;
  Units& units_;
  Order& order_;
  Residency& residency_;
  Sums& sums_;
  int readers_ = 0;
};

}  // namespace shardgrad::detail
