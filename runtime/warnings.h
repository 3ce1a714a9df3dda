#pragma once

#include <functional>
#include <string>

#include "shardgrad/runtime/scoped.h"

/// \file
/// Warnings of programs that are legal, but nearly always a mistake. By default each cause gets one
/// line on standard error, from one rank.

namespace shardgrad {

/// Takes the text of a warning.
using WarningHandler = std::function<void(const std::string& message)>;

/// Sends this process's warnings to `handler`, or with none to standard error again. Returns the
/// handler before.
///
/// It is called once for each cause, on every rank that meets the cause. If it throws, the call
/// that warned has changed nothing, and warns again the next time.
WarningHandler set_warning_handler(WarningHandler handler);

/// Says, on this thread and for as long as it lives, that unsharded tensors are meant to train on
/// each rank's own data. Stepping them then gives no warning.
class PerRank : detail::Immovable {
 public:
  /// Starts the scope.
  [[nodiscard]] PerRank();

 private:
  detail::Scoped<bool> meant_;
};

}  // namespace shardgrad
