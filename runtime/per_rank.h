#pragma once

#include "shardgrad/runtime/scoped.h"

namespace shardgrad {

/// Says, on this thread and for as long as it lives, that whatever is not a sharded parameter is
/// meant to be each rank's own. Such a tensor then gets this rank's gradient, may be stepped by it,
/// and is saved as rank 0 has it. Without this, those calls throw if the ranks would drift apart.
class PerRank : detail::Immovable {
 public:
  /// Starts the scope.
  [[nodiscard]] PerRank();

 private:
  detail::Scoped<bool> meant_;
};

}  // namespace shardgrad
