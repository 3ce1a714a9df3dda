#pragma once

#include "shardgrad/runtime/ranks/meeting.h"
#include "shardgrad/sharding/protocol/rounds.h"

namespace shardgrad::detail {

/// Waiting for every rank. A rank that waits goes on with rounds, and so serves the others.
class Meetings : Immovable {
 public:
  enum class Purpose : std::uint8_t {
    Work,     ///< Whatever follows may read or write gradients.
    Report,   ///< The ranks only tell each other how something went, so sums may stay unreduced.
    Abandon,  ///< This rank has failed on its way to the others' meeting.
    Leave,    ///< The end of the World.
  };

  /// How a meeting went, which is the same on every rank.
  struct Outcome {
    /// If the ranks were at different meetings, an error that lists them.
    std::optional<std::string> mismatch;
    /// If they were at the same, and any attended as failed, an error that lists the causes.
    std::optional<std::string> failure;
    bool out_of_memory = false;
    /// Whether any rank raised the meeting's flag.
    bool raised = false;
    /// Whether any rank's meeting was the end of its World.
    bool leaving = false;
  };

  Meetings(Communicator& ranks, Rounds& rounds, Units& units, Order& order, Residency& residency,
           Sums& sums)
      : ranks_(ranks),
        rounds_(rounds),
        units_(units),
        order_(order),
        residency_(residency),
        sums_(sums) {}

  /// Waits until every rank is at a meeting. Afterwards every sum is complete, no transfer is under
  /// way, and the units that every rank has dropped are retired. Replicas have shared their
  /// gradients only if the meeting is on tensors.
  Outcome attend(const Meeting& meeting, Purpose purpose);
  /// Waits until every rank is reading or at a meeting, and every sum is complete. No meeting.
  /// Throws if the gradients may hold passes that the program has after this read.
  void settle();
  /// A backward pass begins that adds to gradients.
  void note_pass() { ++passes_; }
  /// How many meetings there have been, which is the same on every rank.
  std::uint64_t count() const { return count_; }

 private:
  Demand wait_for_all(Demand mine, bool reads_gradients, FunctionRef<std::string()> waiting_for);
  std::vector<UnitId> dropped();
  void retire();
  Outcome outcome_of(const Meeting& meeting, const Demand& merged);

  Communicator& ranks_;
  Rounds& rounds_;
  Units& units_;
  Order& order_;
  Residency& residency_;
  Sums& sums_;
  std::uint64_t count_ = 0;
  /// Since the last meeting, or the last read that all ranks made.
  std::uint64_t passes_ = 0;
  /// Whether another rank had run more passes at such a read.
  bool read_behind_ = false;
};

}  // namespace shardgrad::detail
