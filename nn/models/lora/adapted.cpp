#include "shardgrad/nn/models/lora/adapted.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <unordered_map>

#include "shardgrad/autograd/parameters/names.h"
#include "shardgrad/autograd/writes/update.h"
#include "shardgrad/nn/init.h"
#include "shardgrad/nn/models/folder/labels.h"
#include "shardgrad/nn/models/folder/weights.h"
#include "shardgrad/nn/models/lora/residual.h"

namespace shardgrad::detail {
namespace {

const std::string kPrefix = "base_model.model.";
/// PEFT wraps a layer that it adapts, which puts this before the names of its weight and bias.
const std::string kWrapped = ".base_layer";

using Layers = std::vector<std::pair<std::string, Projection*>>;

/// The linear layers of the blocks, under their dotted names.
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

/// All that can be adapted.
Layers layers_of(Network& network) {
  Layers layers = block_layers_of(network);
  if (Projection* head = network.output_layer()) layers.emplace_back(kHead, head);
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

bool is_update(const std::string& name) { return name.find(".lora_") != std::string::npos; }

/// Those of the parameters that are the adapter's, with the other names of tied ones.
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

/// Makes the adapter the owner of the base's parameters that it copies, or that `is_stored` says
/// its file has. Returns them, for the network to be given others in their place.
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
        (!is_stored(stored) && !adapter.copies(stored)))
      return;
    if (adapter.replaced.insert(name).second) taken.add(name, all[name]);
  };
  for (const auto& [name, tensor] : all) consider(name, name);
  for (const auto& [alias, first] : MoreNames::of(all).aliases) consider(alias, first);
  return taken;
}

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

void require_modules(const Network& network, const Settings::Words& modules) {
  const Parameters all = network.parameters();
  for (const std::string& module : modules) {
    const auto is_inside = [&](const auto& named) { return lies_in(named.first, module); };
    const auto& aliases = MoreNames::of(all).aliases;
    if (std::any_of(all.begin(), all.end(), is_inside) ||
        std::any_of(aliases.begin(), aliases.end(), is_inside))
      continue;
    fail("add_adapter: modules_to_save has '{}', and no module with parameters is called so",
         module);
  }
}

bool adapts_any(const Layers& layers) {
  return std::any_of(layers.begin(), layers.end(),
                     [](const auto& layer) { return layer.second->is_adapted(); });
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
