#pragma once

#include <span>
#include <vector>

#include "shardgrad/runtime/memory/array.h"

namespace shardgrad::detail {

/// A 64-bit summary of each array's type, shape and elements, by which two runs can be compared
/// without keeping either. On a GPU it waits for the device.
std::vector<std::uint64_t> fingerprints(std::span<const Array> arrays);

}  // namespace shardgrad::detail
