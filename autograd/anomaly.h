#pragma once

#include "shardgrad/runtime/scoped.h"

namespace shardgrad {

/// Whether this thread checks results and gradients for NaNs.
bool is_anomaly_enabled();

/// For as long as it lives, the first op or derivative on this thread to give a NaN throws an
/// `Error` that names it. Every result is read back, so it is slow.
class DetectAnomaly : detail::Immovable {
 public:
  /// Sets the mode.
  [[nodiscard]] explicit DetectAnomaly(bool enabled = true);

 private:
  detail::Scoped<bool> mode_;
};

}  // namespace shardgrad
