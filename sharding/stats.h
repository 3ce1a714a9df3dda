#pragma once

#include <cstddef>
#include <cstdint>

namespace shardgrad {

/// What sharding has done on this rank, and what it holds now.
///
/// A rank that holds all of a unit reads it in place, and on the only rank of a World a first
/// gradient stays where it was computed. These count here as usual, but take no memory and no copy.
struct WorldStats {
  std::uint64_t rounds = 0;      ///< Agreements among the ranks on what to move next.
  std::uint64_t gathers = 0;     ///< Units gathered, for this rank or for others.
  std::uint64_t evictions = 0;   ///< Gathered copies dropped to stay within a budget.
  std::uint64_t reductions = 0;  ///< Full-size gradients of a unit summed into the shards.

  std::size_t peak_gathered_bytes = 0;  ///< The most that `gathered_bytes` has been.
  std::size_t peak_gradient_bytes = 0;  ///< The most that `gradient_bytes` has been.
  std::size_t gathered_bytes = 0;       ///< In gathered copies now.
  std::size_t gradient_bytes = 0;       ///< In full-size gradients now.
  std::size_t units = 0;                ///< Alive, those of gradients and optimizer state included.
  std::size_t claimed_units = 0;        ///< Saved by a graph of this rank.

  /// Those of the rounds that went on in the background, while this rank computed.
  std::uint64_t background_rounds = 0;
  /// Sent to other ranks in gathers, reductions, and the collectives of tensors. For NCCL, which
  /// does not say, it is what a ring would send.
  std::uint64_t sent_bytes = 0;
  /// Spent waiting for a round to end, which is mostly for slower ranks.
  double round_wait_seconds = 0;
  /// Spent waiting for those bytes. On a GPU it is the stream that waits, and this stays near 0.
  double transfer_wait_seconds = 0;
  /// Of this rank's shards, in the host's memory or in a folder. A frozen weight that is read from
  /// its own file does not count.
  std::size_t offloaded_bytes = 0;
};

}  // namespace shardgrad
