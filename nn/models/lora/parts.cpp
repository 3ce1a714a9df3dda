#include "shardgrad/nn/models/lora/parts.h"

#include <algorithm>
#include <unordered_map>

#include "shardgrad/autograd/engine/tensor_impl.h"
#include "shardgrad/autograd/parameters/names.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {

Layers block_layers_of(Network& network) {
  std::unordered_map<const TensorImpl*, std::string> names;
  for (const auto& [name, tensor] : network.parameters()) {
    names.emplace(TensorAccess::impl(tensor).get(), name.substr(0, name.rfind('.')));
  }
  Layers layers;
  for (Projection* layer : network.projections()) {
    layers.emplace_back(names.at(TensorAccess::impl(layer->weight()).get()), layer);
  }
  return layers;
}

Layers layers_of(Network& network) {
  Layers layers = block_layers_of(network);
  if (Projection* head = network.output_layer()) layers.emplace_back(kHead, head);
  return layers;
}

Settings::Words kinds_of(const Layers& layers) {
  Settings::Words kinds;
  for (const auto& [name, layer] : layers) {
    const std::string kind = name.substr(name.rfind('.') + 1);
    if (std::find(kinds.begin(), kinds.end(), kind) == kinds.end()) kinds.push_back(kind);
  }
  return kinds;
}

void adapt(Network& network, const Layers& layers, const Adapter& adapter) {
  for (const auto& [name, layer] : layers) {
    if (adapter.targets(name)) layer->adapt(adapter.rank, adapter.scale(), adapter.dropout);
  }
  network.adapter = adapter;
}

bool is_update(const std::string& name) { return name.find(".lora_") != std::string::npos; }

Parameters own_parameters(const Network& network) {
  const Parameters all = network.parameters();
  const Parameters classifier = network.classifier();
  Parameters own;
  for (const auto& [name, tensor] : all) {
    if (is_update(name) || classifier.contains(name) || network.adapter->replaced.contains(name)) {
      own.add(name, tensor);
    }
  }
  for (const auto& [alias, first] : MoreNames::of(all).aliases) {
    if (own.contains(first)) own.add(alias, own[first]);
  }
  return own;
}

Parameters take_over(Network& network, FunctionRef<bool(const std::string&)> is_stored) {
  Adapter& adapter = *network.adapter;
  const std::string head = text("{}.weight", kHead);
  if (Parameters all = network.parameters();
      !adapter.keeps_ties && network.output_layer() != nullptr && !all.contains(head) &&
      (adapter.copies(head) || adapter.copies(all.begin()->first))) {
    // The one that is not copied keeps the base's own tensor.
    if (!adapter.copies(head)) rebind(network, {{all.begin()->first, all[0].detach()}}, nullptr);
    network.output_layer()->set_weight(adapter.copies(head) ? all[0].detach() : all[0]);
  }
  const Parameters all = network.parameters();
  const Parameters classifier = network.classifier();
  Parameters taken;
  const auto consider = [&](const std::string& stored, const std::string& name) {
    if (is_update(name) || classifier.contains(name) ||
        (!is_stored(stored) && !adapter.copies(stored))) {
      return;
    }
    if (adapter.replaced.insert(name).second) taken.add(name, all[name]);
  };
  for (const auto& [name, tensor] : all) consider(name, name);
  for (const auto& [alias, first] : MoreNames::of(all).aliases) consider(alias, first);
  return taken;
}

bool adapts_any(const Layers& layers) {
  return std::any_of(layers.begin(), layers.end(),
                     [](const auto& layer) { return layer.second->is_adapted(); });
}

}  // namespace shardgrad::detail
