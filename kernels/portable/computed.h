#pragma once

#include <type_traits>

#include "shardgrad/runtime/numbers/bfloat16.h"

namespace shardgrad::detail {

/// The type in which arithmetic on a `T` happens.
template <class T>
using Computed = std::conditional_t<std::is_same_v<T, BFloat16>, float, T>;

}  // namespace shardgrad::detail
