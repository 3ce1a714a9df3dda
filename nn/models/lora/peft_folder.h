#pragma once

#include "shardgrad/nn/models/networks/network.h"

/// An adapter as PEFT stores it.
namespace shardgrad::detail {

/// A file also needs the frozen weights that are no longer the base's.
enum class Listed : std::uint8_t { ToTrain, ToSave };

/// A copy with the adapter of a folder. The base is not frozen yet, so a failure has changed
/// nothing.
std::unique_ptr<Network> with_stored_adapter(const Network& base,
                                             const std::filesystem::path& folder);

/// The network's name for what PEFT's file has under this one. Any other name stays.
std::string name_in_network(std::string name);
/// All that differs from the base, under the names that PEFT's file has.
Parameters adapter_parameters(Network& network, Listed listed);
/// What PEFT needs beside those.
Files adapter_files(Network& network);

}  // namespace shardgrad::detail
