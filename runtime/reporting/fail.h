#pragma once

// Nearly every file includes this one, so it takes the lighter header while that has fmt::format.
#include <fmt/core.h>
#if FMT_VERSION >= 110000
#include <fmt/format.h>
#endif

#include <string>
#include <type_traits>

#include "shardgrad/runtime/error.h"

namespace shardgrad::detail {

template <class T>
decltype(auto) printable(const T& value) {
  if constexpr (!std::is_arithmetic_v<T> && requires { to_string(value); }) {
    return to_string(value);
  } else {
    return (value);
  }
}

template <class... Args>
using Pattern = fmt::format_string<decltype(printable(std::declval<const Args&>()))...>;

/// Formats like `fmt::format`, and also takes whatever has a `to_string`.
template <class... Args>
std::string text(Pattern<Args...> pattern, const Args&... args) {
  return fmt::format(pattern, printable(args)...);
}

/// Throws an `Error` that says what went wrong, with which values, and what to do.
template <class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void fail(Pattern<Args...> pattern, const Args&... args) {
  throw Error(fmt::format(pattern, printable(args)...));
}

}  // namespace shardgrad::detail
