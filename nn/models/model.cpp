#include "shardgrad/nn/models/model.h"

#include "shardgrad/nn/models/lora/adapted.h"
#include "shardgrad/nn/models/lora/peft_folder.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::models {

using namespace detail;

namespace {

void require_adapter(const char* op, const Network& network) {
  if (!network.adapter) fail("{}: the model has no adapter", op);
}

void require_no_adapter(const char* op, const Network& network) {
  if (network.adapter) fail("{}: the model has an adapter already; merge_adapter first", op);
}

/// A copy of the model may hold weights that the adapter has replaced. They are the base too.
void adopt(std::unique_ptr<Network>& network, std::unique_ptr<Network> adapted) {
  for (const auto& [name, tensor] : network->parameters()) tensor.requires_grad_(false);
  network = std::move(adapted);
  freeze_base(*network);
}

}  // namespace

Model::Model(std::unique_ptr<Network> network) : network_(std::move(network)) { eval(); }

Model::Model(const Model& other) : Module(other), network_(other.network_->copy()) {}

Model& Model::operator=(const Model& other) {
  if (this == &other) return *this;
  network_ = other.network_->copy();
  Module::operator=(other);
  return *this;
}

Model::~Model() = default;

void Model::visit(nn::Visitor& visitor) { visitor("", *network_); }

const ModelConfig& Model::config() const { return network_->config(); }

Tensor Model::embed(const Tensor& ids) const { return network_->embed(ids); }

Tensor Model::last_hidden_state(const Tensor& input, const Tensor& attention_mask,
                                const Tensor& position_ids, const Tensor& token_type_ids) const {
  const BatchLayout layout =
      network_->layout_of("last_hidden_state", input, attention_mask, position_ids, token_type_ids);
  return network_->hidden(input, layout, nullptr);
}

std::vector<Tensor> Model::hidden_states(const Tensor& input, const Tensor& attention_mask,
                                         const Tensor& position_ids,
                                         const Tensor& token_type_ids) const {
  const BatchLayout layout =
      network_->layout_of("hidden_states", input, attention_mask, position_ids, token_type_ids);
  std::vector<Tensor> all;
  Tensor last = network_->hidden(input, layout, &all);
  all.push_back(std::move(last));
  return all;
}

void Model::resize_token_embeddings(std::int64_t vocab_size) {
  require_no_adapter("resize_token_embeddings", *network_);
  network_->resize_vocabulary("resize_token_embeddings", vocab_size);
}

void Model::save_pretrained(const std::string& folder) const {
  if (network_->adapter) {
    fail("save_pretrained: the model has an adapter; call save_adapter, or merge_adapter first");
  }
  write_model(folder, parameters(), files());
}

std::map<std::string, std::string> Model::files() const {
  return network_->adapter ? adapter_files(*network_) : network_->files();
}

void Model::add_adapter(const LoraOptions& options) {
  require_no_adapter("add_adapter", *network_);
  adopt(network_, with_new_adapter(*network_, Adapter::from(options)));
}

void Model::load_adapter(const std::string& folder) {
  require_no_adapter("load_adapter", *network_);
  adopt(network_, with_stored_adapter(*network_, folder));
}

Parameters Model::adapter_parameters() const {
  return detail::adapter_parameters(*network_, Listed::ToTrain);
}

void Model::save_adapter(const std::string& folder) const {
  require_adapter("save_adapter", *network_);
  write_adapter(folder, detail::adapter_parameters(*network_, Listed::ToSave), files());
}

void Model::merge_adapter() {
  require_adapter("merge_adapter", *network_);
  detail::merge_adapter(*network_);
}

std::string Model::name_inside(const std::string& name) const { return name_in_network(name); }

}  // namespace shardgrad::models
