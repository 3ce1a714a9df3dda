#pragma once

#include "shardgrad/autograd/ranks.h"
#include "shardgrad/runtime/ranks/owners.h"

namespace shardgrad::detail {

/// The ranks of a World, as an op on a batch that they share sees them. Each call is a meeting.
class Peers : Immovable {
 public:
  struct Tally {
    std::int64_t total = 0;
    /// Whether any rank raised the meeting's flag.
    bool raised = false;
    /// Tells this call from all others, and is the same on every rank.
    std::uint64_t call = 0;
  };

  virtual ~Peers() = default;

  /// Null for a rank alone.
  static const std::shared_ptr<const Peers>& of(const Ranks& ranks) { return ranks.peers_; }
  static Ranks as_ranks(std::shared_ptr<const Peers> peers) {
    Ranks ranks;
    ranks.peers_ = std::move(peers);
    return ranks;
  }

  virtual Owners& owners() const = 0;
  /// A number for a new layer, which is the same on ranks that build the same layers. No meeting.
  virtual std::int64_t number_layer() const = 0;

  /// Adds up the ranks' numbers. Only the hosts take part, so it waits for no device.
  virtual Tally count(const Meeting& meeting, std::int64_t own) const = 0;
  /// `all_reduce`, at that meeting.
  virtual Tensor sum(const Meeting& meeting, const Tensor& own) const = 0;
};

}  // namespace shardgrad::detail
