#pragma once

#include <span>
#include <string>
#include <string_view>

namespace shardgrad::detail {

/// Warns, unless this process has already warned of `cause`. The host's handler may throw.
void warn(std::string_view cause, const std::string& message);

/// \name One line for a whole job
/// Only rank 0 prints. Any other rank holds its warnings until the next meeting hands them over.
/// @{
bool holds_warnings();
/// Those that are held, as one text.
std::string take_held_warnings();
/// Prints those of the ranks' warnings whose cause is new here.
void print_warnings(std::span<const std::string> taken);
/// @}

}  // namespace shardgrad::detail
