#pragma once

#include "shardgrad/nn/models/networks/network.h"
#include "shardgrad/runtime/language/function_ref.h"

/// Which of a network's layers and parameters an adapter takes.
namespace shardgrad::detail {

/// Linear layers, under their dotted names.
using Layers = std::vector<std::pair<std::string, Projection*>>;

/// Those of the blocks, and of a pooler.
Layers block_layers_of(Network& network);
/// All that can be adapted.
Layers layers_of(Network& network);
/// The last parts of their names, each once.
Settings::Words kinds_of(const Layers& layers);

/// Gives the network the adapter, and an update to each layer that it targets.
void adapt(Network& network, const Layers& layers, const Adapter& adapter);
bool adapts_any(const Layers& layers);

/// Whether a parameter of this name is an update's A or B.
bool is_update(const std::string& name);
/// Those of the parameters that are the adapter's, with the other names of tied ones.
Parameters own_parameters(const Network& network);
/// Makes the adapter the owner of the base's parameters that it copies, or that `is_stored` says
/// its file has. Returns them, for the network to be given others in their place.
Parameters take_over(Network& network, FunctionRef<bool(const std::string&)> is_stored);

}  // namespace shardgrad::detail
