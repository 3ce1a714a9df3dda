#include "shardgrad/nn/models/lora/adapted.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "shardgrad/autograd/parameters/names.h"
#include "shardgrad/autograd/writes/update.h"
#include "shardgrad/nn/models/lora/parts.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

void require_modules(const Network& network, const Settings::Words& modules) {
  const Parameters all = network.parameters();
  for (const std::string& module : modules) {
    const auto is_inside = [&](const auto& named) { return lies_in(named.first, module); };
    const auto& aliases = MoreNames::of(all).aliases;
    if (std::any_of(all.begin(), all.end(), is_inside) ||
        std::any_of(aliases.begin(), aliases.end(), is_inside)) {
      continue;
    }
    fail("add_adapter: modules_to_save has '{}', and no module with parameters is called so",
         module);
  }
}

}  // namespace

std::unique_ptr<Network> with_new_adapter(const Network& base, Adapter adapter) {
  if (base.classifies() && base.labels().empty()) {
    fail("add_adapter: the folder had no classifier; call new_head first");
  }
  std::unique_ptr<Network> network = base.copy();
  const Layers layers = layers_of(*network);
  Settings::Words& names = adapter.included.names;
  if (names.empty()) names = kinds_of(block_layers_of(*network));
  for (const std::string& end : names) {
    const auto is_named = [&](const auto& layer) { return ends_in(layer.first, end); };
    if (std::any_of(layers.begin(), layers.end(), is_named)) continue;
    fail("add_adapter: no linear layer is called '{}'; this model has {}", end,
         fmt::to_string(fmt::join(kinds_of(layers), ", ")));
  }
  require_modules(base, adapter.modules_to_save);
  adapt(*network, layers, adapter);
  if (!adapts_any(layers)) fail("add_adapter: modules_to_save leaves no layer to adapt");
  const Parameters taken = take_over(*network, [](const std::string&) { return false; });
  if (!taken.empty()) rebind(*network, taken.clone(), nullptr);
  return network;
}

void freeze_base(Network& network) {
  if (network.origin.empty()) network.mark_base();
  const Parameters classifier = network.classifier();
  const Parameters all = network.parameters();
  for (const auto& [name, tensor] : all) {
    tensor.requires_grad_(is_update(name) || classifier.contains(name) ||
                          network.adapter->copies(name));
  }
  for (const auto& [alias, first] : MoreNames::of(all).aliases) {
    if (network.adapter->copies(alias)) all[first].requires_grad_();
  }
}

// Whatever else holds a weight, such as a copy of the model, holds the update as well, or is meant
// to be without it.
void merge_adapter(Network& network) {
  Layers layers = layers_of(network);
  std::erase_if(layers, [](const auto& layer) { return !layer.second->is_adapted(); });
  std::vector<std::uint64_t> holders;
  std::vector<Tensor> weights;
  for (const auto& [name, layer] : layers) {
    holders.push_back(TensorAccess::impl(layer->weight()).use_count() - 1);
    weights.push_back(layer->weight());
  }
  holders = sum_words(meet_on(Meeting("merge_adapter"), weights), holders);
  Parameters shared;
  for (std::size_t i = 0; i < layers.size(); ++i) {
    if (holders[i] > 0) shared.add(layers[i].first, weights[i]);
  }
  const Parameters copies = shared.clone();
  for (const auto& [name, layer] : layers) {
    if (copies.contains(name)) layer->set_weight(copies[name]);
    layer->merge();
  }
  network.adapter.reset();
}

}  // namespace shardgrad::detail
