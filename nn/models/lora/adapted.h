#pragma once

#include "shardgrad/nn/models/networks/network.h"

/// A network with an adapter.
namespace shardgrad::detail {

/// A copy with a new adapter. The base is not frozen yet, so a failure has changed nothing.
std::unique_ptr<Network> with_new_adapter(const Network& base, Adapter adapter);
/// Leaves only the adapter to be trained.
void freeze_base(Network& network);

/// Adds each update to its weight, or to a copy if anything else holds that, and drops the adapter.
void merge_adapter(Network& network);

}  // namespace shardgrad::detail
