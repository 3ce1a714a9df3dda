#pragma once

#include <cstddef>
#include <cstdint>

namespace shardgrad {
struct Generator;
}

namespace shardgrad::detail {

class GraphWatcher;
class Invocation;
struct Level;
class Node;
class OpenLevel;
class PinWatcher;
class Progress;
class Recycler;
class Rewriter;
class Rounds;
class Trace;

/// All that the library keeps for a thread. A scope sets a field, and puts it back when it ends.
/// Only the CUDA module, which takes no symbol from the program, has a variable of its own.
struct ThisThread {
  // The program's modes.
  bool records = true;
  bool detects_anomalies = false;
  bool per_rank = false;
  /// Tangents do not flow at the level of this id, nor at those around it.
  std::uint64_t paused_level = 0;

  // The innermost of each kind of scope, or null.
  PinWatcher* pin_watcher = nullptr;
  GraphWatcher* graph_watcher = nullptr;
  Invocation* invocation = nullptr;
  Recycler* recycler = nullptr;
  Rewriter* rewriter = nullptr;
  const Level* level = nullptr;
  OpenLevel* open_level = nullptr;
  /// Takes the place of any other generator.
  Generator* generator = nullptr;

  /// The `order` of the nodes that are recorded.
  std::uint32_t order = 0;
  /// While a node is being destroyed, the list of those that are to follow it.
  Node** doomed = nullptr;

  // Of the thread's Worlds.
  Progress* progress = nullptr;
  /// There is one for all of them, or their transfers could begin in different orders on two ranks.
  Rounds* round_in_flight = nullptr;
  Trace* trace = nullptr;

  /// Tests set this. It counts allocations down, and the one that takes it to 0 fails.
  std::size_t allocations_until_failure = 0;
  bool fails_to_allocate() {
    return allocations_until_failure > 0 && --allocations_until_failure == 0;
  }
};

inline constinit thread_local ThisThread this_thread;

}  // namespace shardgrad::detail
