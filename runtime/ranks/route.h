#pragma once

#include <span>
#include <vector>

#include "shardgrad/runtime/memory/shape.h"

/// Who sends which sections to whom in a collective. A section enters a host only once, and a
/// rank's messages grow with the logarithm of its team's size.
///
/// The ranks of each host are dealt into as many *lanes* as the smallest host has ranks. The first
/// of a lane on a host is its *agent* there. A gather has three parts:
///
/// 1. Any rank that is no agent sends its section to its agent. Hosts of one size have no such
/// rank.
/// 2. The agents of each lane exchange its sections, between the hosts.
/// 3. The ranks of each host exchange the lanes.
///
/// A reduction is a gather backwards, in which a rank combines what arrives with what it has.
namespace shardgrad::detail {

/// Some of a buffer's sections, on their way from or to another rank of the team.
struct Message {
  /// The other rank's place in the team.
  int peer;
  /// In ascending order, with gaps between them.
  std::vector<Range> sections;
};

/// Messages that travel at once, after those of the stage before.
struct Stage {
  std::vector<Message> sends;
  std::vector<Message> receives;
  /// Whether those received are combined with the buffer, in order, instead of overwriting it.
  bool combines = false;
};

/// One rank's part in a collective.
using Route = std::vector<Stage>;

/// For the rank at `place` in a team whose ranks are on these hosts, which any numbers may name.
Route gather_route(std::span<const int> hosts, int place);
Route reduction_route(std::span<const int> hosts, int place);

}  // namespace shardgrad::detail
