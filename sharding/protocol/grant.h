#pragma once

#include "shardgrad/sharding/protocol/residency.h"
#include "shardgrad/sharding/protocol/sums.h"
#include "shardgrad/sharding/units/units.h"

namespace shardgrad::detail {

/// This rank's part in the transfers of one round. Until `start`, it can be dropped at any time.
class Grant : Immovable {
 public:
  /// What a grant works on.
  struct Site {
    Transport& transport;
    WorldStats& stats;
    Units& units;
    Residency& residency;
    Sums& sums;
  };

  /// For the transfers of `granted`, of which this rank asked for those of `mine`.
  Grant(const Site& site, const Demand& mine, const Demand& granted);

  /// Gets the buffers, and fills those that are this rank's own. It may throw `OutOfMemory`.
  void secure();
  /// A byte for whether `secure` failed, and the reductions' touched bits. Before the transfers
  /// start, each must be the OR over all ranks.
  std::span<std::uint8_t> confirmation() { return confirmation_; }
  /// Sets the transfers going ahead of `start`, if this rank asked for them all. It only calls the
  /// transport, so it may come at any time, and they wait for no kernel that came after `secure`.
  void launch();
  /// Sets the rest going, and hands the buffers to the residency and the sums.
  void start();

 private:
  struct Gather {
    std::shared_ptr<Unit> unit;
    const char* cause;
    /// Null if this rank only serves the others.
    std::unique_ptr<FullBuffer> kept{};
    std::unique_ptr<Transfer> launched{};
  };
  struct Reduction : Sums::Granted {
    std::unique_ptr<Transfer> launched{};
  };
  /// What this rank only serves passes through one buffer of each type, the largest that it needs.
  /// A hollow one can stand only for others that are.
  using Scratch = std::map<std::pair<DType, bool>, std::unique_ptr<FullBuffer>>;

  void secure_gathers();
  Scratch scratch_for(std::vector<const Unit*> units, FullBuffer::Purpose purpose) const;
  std::unique_ptr<Transfer> launch(const Unit& unit, FullBuffer& buffer) const;
  std::unique_ptr<Transfer> launch(const Reduction& reduction, FullBuffer& buffer) const;
  void start(Gather& gather);
  void start(Reduction& reduction);

  Site site_;
  Demand mine_;
  std::vector<Gather> gathers_;
  std::vector<Reduction> reductions_;
  Scratch gather_scratch_;
  Scratch gradient_scratch_;
  std::vector<std::uint8_t> confirmation_;
};

}  // namespace shardgrad::detail
