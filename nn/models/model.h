#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "shardgrad/nn/module.h"

namespace shardgrad::detail {
class Network;
}

/// Pretrained language models and their tokenizers.
namespace shardgrad::models {

/// How a model is made.
struct ModelOptions {
  /// The type of the weights, whatever that of the file is.
  DType dtype = DType::Float32;
  /// The probability of all dropout in training mode; by default the configuration's own.
  std::optional<double> dropout{};
  /// Whether each block is a `checkpoint`, which saves memory at the price of time.
  bool recompute = false;
};

/// A model's shape, under the names that transformers has for all architectures.
struct ModelConfig {
  std::string model_type;                    ///< The architecture, such as "llama".
  std::int64_t vocab_size = 0;               ///< How many tokens have a vector.
  std::int64_t max_position_embeddings = 0;  ///< The most tokens, with any rotary scaling.
  std::int64_t num_hidden_layers = 0;        ///< Blocks.
  std::int64_t hidden_size = 0;              ///< The width between blocks.
  std::int64_t intermediate_size = 0;        ///< The width inside each MLP.
  std::int64_t num_attention_heads = 0;      ///< Of queries.
  std::int64_t num_key_value_heads = 0;      ///< Of keys and values.
  std::int64_t head_dim = 0;                 ///< The width of a head.
  std::vector<std::int64_t> eos_token_ids;   ///< The tokens that end a text.
};

/// Options of `Model::add_adapter`, with the names that PEFT gives them.
struct LoraOptions {
  /// The rank of each layer's update B A.
  std::int64_t r = 8;
  /// The update is scaled by lora_alpha / r. By default it is 2 r.
  std::optional<double> lora_alpha{};
  /// The linear layers to adapt, by the ends of their names, such as "q_proj" or "attn.c_proj"; by
  /// default all of those in the blocks.
  std::vector<std::string> target_modules{};
  /// The probability of dropout on each update's input, in training mode.
  double lora_dropout = 0;
  /// Further modules to train whole, such as "embed_tokens" or "lm_head". The adapter gets copies
  /// of their weights, so the base stays as it is.
  std::vector<std::string> modules_to_save{};
  /// Whether the copy of an embedding that is also the output layer stays both.
  bool ensure_weight_tying = false;
};

/// What `CausalLM`, `SequenceClassifier` and `TextEncoder` share. Parameters have transformers'
/// names.
///
/// An `input` is either int64 ids of [batch, positions], or input embeddings of
/// [batch, positions, hidden_size]. These may go with it, each of [batch, positions]:
/// - `attention_mask` is false or 0 at padding, which no position then sees.
/// - `position_ids` say where in its document each token lies. A 0 begins a new document, which
///   sees no other, so several can be packed into a row. The host reads them, and any mask too.
/// - `token_type_ids` tell BERT's two sentences apart. Unlike in transformers, they come last.
///
/// Like any module it is a value: a copy shares the parameters that there are at the time.
class Model : public nn::Module {
 public:
  ~Model() override;
  void visit(nn::Visitor& visitor) override;

  /// Its shape.
  const ModelConfig& config() const;
  /// The input embeddings of int64 ids: [..., hidden_size].
  Tensor embed(const Tensor& ids) const;
  /// What any head is applied to: [batch, positions, hidden_size].
  Tensor last_hidden_state(const Tensor& input, const Tensor& attention_mask = {},
                           const Tensor& position_ids = {},
                           const Tensor& token_type_ids = {}) const;
  /// The input of each block, and then the last hidden state. Each is in the graph of the next.
  std::vector<Tensor> hidden_states(const Tensor& input, const Tensor& attention_mask = {},
                                    const Tensor& position_ids = {},
                                    const Tensor& token_type_ids = {}) const;
  /// Gives the embedding and any output layer this many tokens. A new token starts as the mean of
  /// the old ones. It must precede sharding and any adapter.
  void resize_token_embeddings(std::int64_t vocab_size);

  /// Writes a folder that transformers and `from_pretrained` load, all but the tokenizer. With
  /// sharded parameters it is a meeting. It throws while the model has an adapter.
  void save_pretrained(const std::string& folder) const;
  /// The files that `save_pretrained`, or with an adapter `save_adapter`, puts beside the weights.
  std::map<std::string, std::string> files() const;

  /// Freezes the model, and gives it a new LoRA adapter that changes nothing yet. Its updates are
  /// float32, or float64 if the model is. A classifier's head is part of it.
  void add_adapter(const LoraOptions& options = {});
  /// The same with the adapter of a PEFT folder.
  void load_adapter(const std::string& folder);
  /// The adapter's parameters, under the names that its file has; none if there is no adapter. They
  /// include any weights of the base that are unfrozen, or that came from that file.
  Parameters adapter_parameters() const;
  /// Writes a folder that PEFT and `load_adapter` load. With sharded parameters it is a meeting,
  /// which gathers only the adapter.
  void save_adapter(const std::string& folder) const;
  /// Adds the adapter's updates to the weights, which stay frozen, and removes it. With sharded
  /// parameters it is a meeting. A copy of the model, or a set of its parameters, keeps the old
  /// weights.
  void merge_adapter();

 protected:
  /// A model in evaluation mode.
  explicit Model(std::unique_ptr<detail::Network> network);
  /// A copy shares the parameters.
  Model(const Model& other);
  /// The same.
  Model& operator=(const Model& other);

  /// The layers.
  detail::Network& network() const { return *network_; }

 private:
  std::string name_inside(const std::string& name) const override;

  std::unique_ptr<detail::Network> network_;
};

/// Every name under which the folder may hold part of a model, an adapter or a tokenizer, starting
/// with the weights. To replace them all, pass these to `FolderUpdate::commit`.
std::vector<std::string> folder_file_names(const std::string& folder);

}  // namespace shardgrad::models
