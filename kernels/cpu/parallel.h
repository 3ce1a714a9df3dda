#pragma once

#include <cstdint>

#include "shardgrad/runtime/language/function_ref.h"

namespace shardgrad::detail::cpu {

/// Calls `work(begin, end)` on runs that together make [0, count), on several threads if each
/// gets enough to do. `cost` is roughly the number of elements that one index stands for.
void parallel_for(std::int64_t count, std::int64_t cost,
                  FunctionRef<void(std::int64_t, std::int64_t)> work);

/// Calls `work` so that a library that uses OpenMP takes no more threads. Only this thread's
/// setting changes, and it is restored.
void with_one_openmp_thread(FunctionRef<void()> work);

}  // namespace shardgrad::detail::cpu
