#pragma once

#include <functional>

#include "shardgrad/runtime/memory/array.h"

namespace shardgrad::detail {

/// Frees the elements of a plain storage. From now on they can only be read, and exist only while
/// they are pinned: `compute` gives them again each time, in a new storage of the same layout.
void make_transient(Storage& storage, std::function<Array()> compute);

}  // namespace shardgrad::detail
