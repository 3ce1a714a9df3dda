#pragma once

#include <cstdint>

#include "shardgrad/runtime/scoped.h"

namespace shardgrad {

/// Whether this thread records ops on tensors that require a gradient.
bool is_grad_enabled();

/// Turns recording on this thread on, or off, for as long as it lives.
class EnableGrad : detail::Immovable {
 public:
  /// Sets the mode.
  [[nodiscard]] explicit EnableGrad(bool enabled = true);

 private:
  detail::Scoped<bool> mode_;
  detail::Scoped<std::uint64_t> paused_level_;
};

/// Turns recording on this thread off for as long as it lives. Inside the function of a `jvp` or a
/// `laplacian`, it also makes constants of what is computed.
class NoGrad : EnableGrad {
 public:
  /// Sets the mode.
  [[nodiscard]] NoGrad() : EnableGrad(false) {}
};

}  // namespace shardgrad
