#pragma once

#include <fmt/format.h>
#include <shardgrad/runtime/error.h>

#include <utility>

namespace samples {

/// Throws an error about the user's input, which says what is wrong and what to do.
template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> pattern, Args&&... args) {
  throw shardgrad::Error(fmt::format(pattern, std::forward<Args>(args)...));
}

}  // namespace samples
