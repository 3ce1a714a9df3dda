#pragma once

#include <memory>
#include "shardgrad/runtime/device.h"
#include "shardgrad/runtime/ranks/team.h"

namespace shardgrad::detail {

class Home;

/// Where a unit lives, as this rank sees it.
///
/// All ranks of the World agree on its transfers, in rounds, and its gradient is the mean over all.
/// The ranks of a *group* hold a section each, and gather it among themselves. The ranks that hold
/// like sections in different groups are *replicas*.
struct Placement {
  int rank = 0;
  int ranks = 1;
  int group_size = 1;
  /// Where the unit's full-size buffers are, and ops compute.
  Device device;
  /// Where its pieces are. Null for the device's memory.
  std::shared_ptr<Home> home{};

  Team group() const { return {group_size, 1}; }
  Team replicas() const { return {ranks / group_size, group_size}; }
  /// Which section this rank holds, and which of its replicas it is.
  int section() const { return group().place_of(rank); }
  Replica replica() const { return {replicas().place_of(rank), replicas().size}; }
  bool replicated() const { return group_size < ranks; }
};

}  // namespace shardgrad::detail
