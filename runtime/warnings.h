#pragma once

#include <functional>
#include <string>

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

}  // namespace shardgrad
