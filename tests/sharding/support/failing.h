#pragma once

#include "shardgrad/runtime/language/this_thread.h"
#include "tests/support/testing.h"

namespace testing {

struct Failure {
  /// Whether this rank came to the allocation that was to fail.
  bool injected = false;
  /// Whether it threw `OutOfMemory`.
  bool thrown = false;
};

/// Runs `work`, and fails its nth allocation, or none for 0.
inline Failure fail_allocation(std::size_t n, const std::function<void()>& work) {
  std::size_t& countdown = sg::detail::this_thread.allocations_until_failure;
  const sg::detail::Scoped armed(countdown, n);
  Failure failure;
  try {
    work();
  } catch (const sg::OutOfMemory&) {
    failure.thrown = true;
  }
  failure.injected = n > 0 && countdown == 0;
  return failure;
}

}  // namespace testing
