#pragma once

#include "shardgrad/kernels/calls/map.h"

namespace shardgrad::detail {

/// `map` on flat arrays of which some are `OnDisk`. Their elements pass through the device's memory
/// a part at a time, and nothing is allocated there.
void map_from_disk(const char* op, int functor, DType compute, const Array& out,
                   std::span<const Input> inputs);

}  // namespace shardgrad::detail
