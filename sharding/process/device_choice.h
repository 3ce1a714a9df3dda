#pragma once

#include "shardgrad/runtime/device.h"
#include "shardgrad/runtime/ranks/communicator.h"

namespace shardgrad::detail {

/// This rank's device in a new World. All ranks get the same type of device, or all throw.
Device choose_device(Communicator& ranks, std::optional<DeviceType> wanted, std::optional<int> gpu);

}  // namespace shardgrad::detail
