#include "shardgrad/nn/models/lora/peft_folder.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "shardgrad/autograd/parameters/names.h"
#include "shardgrad/nn/init.h"
#include "shardgrad/nn/models/folder/labels.h"
#include "shardgrad/nn/models/lora/parts.h"
#include "shardgrad/nn/models/lora/residual.h"

namespace shardgrad::detail {
namespace {

const std::string kPrefix = "base_model.model.";
/// PEFT wraps a layer that it adapts, which puts this before the names of its weight and bias.
const std::string kWrapped = ".base_layer";

/// Gives the network new tensors for the base's parameters that the adapter's file has too.
void replace_stored(Network& network, const Weights& weights) {
  Parameters fresh;
  for (const auto& [name, tensor] :
       take_over(network, [&](const std::string& stored) { return weights.has(stored); })) {
    fresh.add(name, nn::parameter(tensor.shape(), tensor.dtype()));
  }
  const Device device = network.device();
  rebind(network, fresh, nullptr);
  if (!fresh.empty() && fresh[0].device() != device) network.to(device);
}

/// After a resize PEFT stores both insides of a module that it copies too, and reads neither back.
std::string name_of_stored(const std::string& stored) {
  return lies_in(stored, "modules_to_save") || lies_in(stored, "original_module")
             ? ""
             : name_in_network(stored);
}

/// Gives the network the vocabulary and the classes that an adapter's file was trained with.
void fit_to_stored(Network& network, const Weights& weights, const Settings& config,
                   const std::filesystem::path& folder) {
  auto table = weights.shape_of(network.parameters().begin()->first);
  if (!table) table = weights.shape_of(text("{}.weight", kHead));
  // A size that the program has chosen stands, and the file must fit it.
  if (table && table->size() == 2 && table->back() == network.config().hidden_size &&
      !network.is_resized()) {
    network.resize_vocabulary("load_adapter", table->front());
  }
  if (!network.classifies()) return;
  const auto classes = weights.shape_of(network.classifier_output() + ".bias");
  if (!classes || classes->size() != 1) fail("{} has no classifier", folder.string());
  std::error_code ignored;
  const bool is_named = exists(folder / kAdapterLabelsFile, ignored);
  const bool keeps = !is_named && std::ssize(network.labels()) == classes->front();
  const Settings names = is_named ? Settings::read(folder / kAdapterLabelsFile) : config;
  network.new_classifier(keeps ? network.labels() : read_labels(names, classes->front()));
}

}  // namespace

std::unique_ptr<Network> with_stored_adapter(const Network& base,
                                             const std::filesystem::path& folder) {
  const Settings config = read_adapter_config(folder);
  std::unique_ptr<Network> network = base.copy();
  const Layers layers = layers_of(*network);
  adapt(*network, layers, Adapter::from(config));

  const Weights weights(folder / kAdapterWeightsFile, "adapter_model.bin", name_of_stored);
  fit_to_stored(*network, weights, config, folder);
  if (!adapts_any(layers)) {
    config.refuse("target_modules", fmt::format("and the linear layers of this model are {}",
                                                fmt::join(kinds_of(layers), ", ")));
  }
  Adapter& adapter = *network->adapter;

  replace_stored(*network, weights);
  weights.back(own_parameters(*network));

  const std::string method =
      config.is_word("init_lora_weights") ? config.word("init_lora_weights", "") : "";
  if (!splits_weights(method)) return network;
  for (const auto& [name, layer] : layers) {
    if (!layer->is_adapted()) continue;
    if (layer == network->output_layer() || weights.has(name + ".weight")) {
      config.refuse("init_lora_weights", text("which is not supported for {}", name));
    }
    subtract_initial_part(*layer, method, adapter.rank, adapter.scale());
  }
  adapter.rank *= 2;
  adapter.alpha *= adapter.rank_stabilised ? std::sqrt(2.0) : 2;
  return network;
}

std::string name_in_network(std::string name) {
  if (name.starts_with(kPrefix)) name.erase(0, kPrefix.size());
  if (const std::size_t at = name.find(kWrapped + "."); at != std::string::npos) {
    name.erase(at, kWrapped.size());
  }
  return name;
}

Parameters adapter_parameters(Network& network, Listed listed) {
  Parameters tensors;
  if (!network.adapter) return tensors;
  std::set<std::string> adapted;
  for (const auto& [name, layer] : layers_of(network)) {
    if (layer->is_adapted()) adapted.insert(name);
  }
  const Parameters own = own_parameters(network);
  const auto changed =
      listed == Listed::ToSave ? network.changed_weights() : std::set<std::string>();
  const auto add = [&](const std::string& name, const Tensor& tensor) {
    const std::size_t dot = name.rfind('.');
    const std::string layer = name.substr(0, dot);
    tensors.add(
        text("{}{}{}{}", kPrefix, layer, adapted.contains(layer) ? kWrapped : "", name.substr(dot)),
        tensor);
  };
  for (const auto& [name, tensor] : network.parameters()) {
    if (own.contains(name) || tensor.requires_grad() || changed.contains(name)) {
      add(name, tensor);
    }
  }
  // PEFT looks for a tied module that it copies under both of its names.
  if (listed == Listed::ToSave && network.adapter->keeps_ties) {
    for (const auto& [alias, first] : MoreNames::of(own).aliases) add(alias, own[first].detach());
  }
  return tensors;
}

Files adapter_files(Network& network) {
  Settings config = network.adapter->config();
  config.set("task_type", network.classifies()                ? "SEQ_CLS"
                          : network.output_layer() != nullptr ? "CAUSAL_LM"
                                                              : "FEATURE_EXTRACTION");
  config.set("fan_in_fan_out", network.projections()[0]->order() == Projection::Order::InOut);
  if (!network.origin.empty()) config.set("base_model_name_or_path", network.origin);
  Files files;
  if (network.classifies()) {
    Settings::Words whole = network.adapter->modules_to_save;
    for (const std::string& name : network.classifier_modules()) {
      if (std::count(whole.begin(), whole.end(), name) == 0) whole.emplace_back(name);
    }
    config.set("modules_to_save", whole);
    Settings labels;
    write_labels(labels, network.labels());
    files[kAdapterLabelsFile] = labels.dump();
  }
  files[kAdapterConfigFile] = config.dump();
  return files;
}

}  // namespace shardgrad::detail
