#pragma once

#include "shardgrad/sharding/units/unit.h"
#include "shardgrad/sharding/world.h"

namespace shardgrad::detail {

/// The units that a call of `shard` makes, with no pieces yet.
struct Plan {
  /// A parameter, and the member that it becomes.
  struct Newcomer {
    Tensor tensor;
    std::shared_ptr<Unit> unit;
    std::size_t index;
  };

  std::vector<std::shared_ptr<Unit>> units;
  std::vector<Newcomer> newcomers;
  Placement placement;
  /// With every default filled in.
  ShardOptions options;
};

/// Frozen parameters go in units of their own, so that no gradient is moved for them.
/// The placement gets its group size from the options.
Plan plan_units(const Parameters& parameters, const ShardOptions& options, Placement placement);

}  // namespace shardgrad::detail
