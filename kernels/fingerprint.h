#pragma once

#include <span>
#include <vector>

#include "shardgrad/runtime/array.h"

namespace shardgrad::detail {

/// A 64-bit summary of each array, by which two runs can be compared without keeping either.
/// It covers the array's whole storage, unless that is the host's. On a GPU it waits for the
/// device.
std::vector<std::uint64_t> fingerprints(std::span<const Array> arrays);

}  // namespace shardgrad::detail
