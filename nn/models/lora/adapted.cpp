#include "shardgrad/nn/models/lora/adapted.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <unordered_map>

#include "shardgrad/autograd/engine/tensor_impl.h"
#include "shardgrad/nn/models/folder/labels.h"
#include "shardgrad/nn/models/folder/weights.h"

namespace shardgrad::detail {
namespace {

const std::string kPrefix = "base_model.model.";

using Layers = std::vector<std::pair<std::string, Projection*>>;

/// The layers that can be adapted, under their dotted names.
Layers layers_of(Network& network) {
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

/// The last parts of their names, each once.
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

bool is_in_adapter(const std::string& name, const Parameters& classifier) {
  return name.find(".lora_") != std::string::npos || classifier.contains(name);
}

}  // namespace

std::unique_ptr<Network> with_new_adapter(const Network& base, Adapter adapter) {
  if (base.classifies() && base.labels().empty()) {
    fail("add_adapter: the folder had no classifier; call new_head first");
  }
  std::unique_ptr<Network> network = base.copy();
  const Layers layers = layers_of(*network);
  if (adapter.names.empty()) adapter.names = kinds_of(layers);
  for (const std::string& end : adapter.names) {
    const auto is_named = [&](const auto& layer) { return ends_in(layer.first, end); };
    if (std::any_of(layers.begin(), layers.end(), is_named)) continue;
    fail("add_adapter: no linear layer of the blocks is called '{}'; this model has {}", end,
         fmt::to_string(fmt::join(kinds_of(layers), ", ")));
  }
  adapt(*network, layers, adapter);
  return network;
}

std::unique_ptr<Network> with_stored_adapter(const Network& base,
                                             const std::filesystem::path& folder) {
  const Settings config = read_adapter_config(folder);
  if (!base.classifies() && config.is_in_use("modules_to_save")) {
    config.refuse("modules_to_save", "and only a classifier's head can be saved whole");
  }
  std::unique_ptr<Network> network = base.copy();
  const Layers layers = layers_of(*network);
  adapt(*network, layers, Adapter::from(config));

  const Weights weights(folder / kAdapterWeightsFile, "adapter_model.bin",
                        [](const std::string& name) { return name; });
  if (base.classifies()) {
    const auto classes = weights.shape_of(kPrefix + "classifier.bias");
    if (!classes || classes->size() != 1) fail("{} has no classifier", folder.string());
    std::error_code ignored;
    const bool is_named = exists(folder / kAdapterLabelsFile, ignored);
    const bool keeps = !is_named && std::ssize(base.labels()) == classes->front();
    const Settings names = is_named ? Settings::read(folder / kAdapterLabelsFile) : config;
    network->new_classifier(keeps ? base.labels() : read_labels(names, classes->front()));
  }
  const Parameters tensors = adapter_parameters(*network);
  if (tensors.size() == network->classifier().size()) {
    config.refuse("target_modules",
                  fmt::format("and the linear layers of this model's blocks are {}",
                              fmt::join(kinds_of(layers), ", ")));
  }
  weights.back(tensors);
  return network;
}

void freeze_base(const Network& network) {
  const Parameters classifier = network.classifier();
  for (const auto& [name, tensor] : network.parameters()) {
    tensor.requires_grad_(is_in_adapter(name, classifier));
  }
}

Parameters adapter_parameters(const Network& network) {
  Parameters tensors;
  if (!network.adapter) return tensors;
  const Parameters classifier = network.classifier();
  for (const auto& [name, tensor] : network.parameters()) {
    if (is_in_adapter(name, classifier)) tensors.add(kPrefix + name, tensor);
  }
  return tensors;
}

Files adapter_files(Network& network) {
  Settings config = network.adapter->config();
  config.set("task_type", network.classifies() ? "SEQ_CLS" : "CAUSAL_LM");
  config.set("fan_in_fan_out", network.projections()[0]->order() == Projection::Order::InOut);
  if (!network.origin.empty()) config.set("base_model_name_or_path", network.origin);
  Files files;
  if (network.classifies()) {
    config.set("modules_to_save", Settings::Words{"pre_classifier", "classifier"});
    Settings labels;
    write_labels(labels, network.labels());
    files[kAdapterLabelsFile] = labels.dump();
  }
  files[kAdapterConfigFile] = config.dump();
  return files;
}

}  // namespace shardgrad::detail
