#pragma once

#include "shardgrad/nn/models/networks/network.h"

/// A network with an adapter.
namespace shardgrad::detail {

/// A file also needs the frozen weights that are no longer the base's.
enum class Listed : std::uint8_t { ToTrain, ToSave };

/// A copy with a new adapter. The base is not frozen yet, so a failure has changed nothing.
std::unique_ptr<Network> with_new_adapter(const Network& base, Adapter adapter);
/// The same with the adapter of a PEFT folder.
std::unique_ptr<Network> with_stored_adapter(const Network& base,
                                             const std::filesystem::path& folder);

/// Leaves only the adapter to be trained.
void freeze_base(Network& network);

/// Adds each update to its weight, or to a copy if anything else holds that, and drops the adapter.
void merge_adapter(Network& network);

/// The network's name for what PEFT's file has under this one. Any other name stays.
std::string name_in_network(std::string name);
/// All that differs from the base, under the names that PEFT's file has.
Parameters adapter_parameters(Network& network, Listed listed);
/// What PEFT needs beside those.
Files adapter_files(Network& network);

}  // namespace shardgrad::detail
