#pragma once

#include <optional>
#include <utility>

#include "shardgrad/sharding/policy/demand.h"

namespace shardgrad::detail {

/// When to prefetch: once for each op that moves on to another unit, after it has all its operands.
/// Any sooner, and the prefetch could take the room or the round that an operand needs.
///
///              hold               acquire the last held
///     idle ────────────▶ waiting ───────────────────────▶ running ──────────────▶ idle
///                        │     ▲          fires, if moved on       release the last
///                        └─────┘ hold, or acquire another
///
/// A kernel that pins more while it runs goes from running to waiting, and back.
class PrefetchTrigger {
 public:
  void hold() {
    ++held_;
    ++awaited_;
  }
  void acquire() { --awaited_; }
  /// An op that throws releases what it never acquired.
  void release() noexcept {
    if (--held_ == 0) awaited_ = 0;
  }

  /// Notes that an op uses the unit. Returns whether that is another than the last.
  bool move_to(UnitId unit) {
    if (std::exchange(current_, unit) == unit) return false;
    return moved_on_ = true;
  }
  /// Makes the next unit count as another, as after a meeting and at either end of a pass.
  void restart() noexcept { current_.reset(); }
  std::optional<UnitId> current() const { return current_; }

  /// Whether to prefetch now. It says so once for each move.
  bool fire() { return awaited_ == 0 && std::exchange(moved_on_, false); }

 private:
  int held_ = 0;
  int awaited_ = 0;
  std::optional<UnitId> current_;
  bool moved_on_ = false;
};

}  // namespace shardgrad::detail
