#pragma once

#include <vector>

#include "shardgrad/autograd/ranks.h"
#include "shardgrad/runtime/memory/shape.h"

namespace shardgrad::detail {

/// The rows of a batch, of which each rank of a team has a run of positions.
struct SharedRows {
  /// Meets, and replaces each of the small tensors of [batch or 1, positions] that is defined by
  /// one for all positions. A rank alone has them all.
  static SharedRows join(const char* op, const Ranks& team, const Tensor& input,
                         const std::vector<Tensor*>& tensors);

  Ranks team;
  std::int64_t length;  ///< Of a whole row.
  Range own;
};

}  // namespace shardgrad::detail
