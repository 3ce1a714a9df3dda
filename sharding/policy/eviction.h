#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <tuple>

namespace shardgrad::detail {

/// What is known of when a gathered unit, which is not pinned, will be needed again.
struct Prospect {
  /// Whether a graph has saved it.
  bool claimed = false;
  /// How many reads come before its next, as a backward pass plans or a forward pass guesses.
  std::optional<std::size_t> next_read{};
  /// The sequence number of the latest node that saved it. A later pass starts from the highest.
  std::uint64_t last_claim = 0;
  /// When it was last pinned.
  std::uint64_t last_use = 0;
};

/// Whether `a` is evicted before `b`: what no graph needs, least recently used first, and then
/// what is needed farthest in the future.
inline bool evicted_before(const Prospect& a, const Prospect& b) {
  const auto worth = [](const Prospect& p) {
    return p.next_read ? std::tuple(2, UINT64_MAX - *p.next_read)
           : p.claimed ? std::tuple(1, p.last_claim)
                       : std::tuple(0, p.last_use);
  };
  return worth(a) < worth(b);
}

}  // namespace shardgrad::detail
