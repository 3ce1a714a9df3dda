#pragma once

#include "shardgrad/runtime/scoped.h"

namespace shardgrad::detail {

/// Communication that is under way while a rank does something else. MPI moves a message only
/// inside its own calls, so it must be polled. No decision may rest on how far it came.
class Background : Immovable {
 public:
  virtual ~Background() = default;

  /// Moves it along without waiting.
  virtual void advance() = 0;
  /// Whether anything is left that only `advance` moves.
  virtual bool needs_polling() const = 0;
};

}  // namespace shardgrad::detail
