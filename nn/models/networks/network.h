#pragma once

#include <set>

#include "shardgrad/autograd/checkpoint.h"
#include "shardgrad/autograd/grad_mode.h"
#include "shardgrad/nn/layers.h"
#include "shardgrad/nn/models/folder/folder.h"
#include "shardgrad/nn/models/folder/weights.h"
#include "shardgrad/nn/models/layers/projection.h"
#include "shardgrad/nn/models/lora/adapter.h"
#include "shardgrad/nn/models/model.h"
#include "shardgrad/nn/models/networks/layout.h"

namespace shardgrad::detail {

/// What transformers calls a language model's output layer.
constexpr const char* kHead = "lm_head";

/// What a `Model` is: the layers of one architecture, and what is saved with them.
class Network : public nn::Module {
 public:
  /// One that shares the parameters.
  virtual std::unique_ptr<Network> copy() const = 0;
  /// From an input to the last hidden state. `earlier`, unless it is null, gets each block's input.
  virtual Tensor hidden(const Tensor& input, const BatchLayout& layout,
                        std::vector<Tensor>* earlier) const = 0;
  /// The linear layers of the blocks, and of a pooler.
  virtual std::vector<Projection*> projections() = 0;
  /// The layer that gives a language model's logits, or null.
  virtual Projection* output_layer() { return nullptr; }
  /// The files that transformers needs beside the weights.
  virtual Files files() const = 0;

  /// The layer that gives a classifier's logits, or "" if it is no classifier. The next four are
  /// about its head, which an adapter includes.
  virtual std::string classifier_output() const { return ""; }
  virtual std::vector<std::string> classifier_modules() const { return {}; }
  virtual std::vector<std::string> labels() const { return {}; }
  virtual Parameters classifier() const { return {}; }
  virtual void new_classifier(const std::vector<std::string>& /*labels*/) {}

  bool classifies() const { return !classifier_output().empty(); }
  const models::ModelConfig& config() const { return config_; }
  DType dtype() const { return tokens_.weight.dtype(); }
  Device device() const { return tokens_.weight.device(); }

  Tensor embed(const Tensor& ids) const;
  /// The input embeddings of an input, which may be those already.
  Tensor embeddings_of(const Tensor& input) const;
  /// Throws unless x is ids or embeddings of [batch, positions].
  void check_input(const char* op, const Tensor& x) const;
  /// Throws unless x is hidden states of [batch, positions].
  void check_hidden(const char* op, const Tensor& x) const;
  /// Checks the arguments of a forward pass.
  BatchLayout layout_of(const char* op, const Tensor& input, const Tensor& attention_mask,
                        const Tensor& position_ids, const Tensor& token_type_ids = {}) const;
  /// Each document's first hidden state: [documents, 1, width].
  Tensor first_tokens(const char* op, const Tensor& hidden, const Tensor& attention_mask,
                      const Tensor& position_ids) const;
  /// Gives the table of tokens, and any output layer, so many rows.
  void resize_vocabulary(const char* op, std::int64_t size);
  bool is_resized() const { return resized_; }

  /// The weights of such a model's folder.
  virtual Weights weights_in(const std::filesystem::path& folder) const = 0;
  /// Takes its weights as they are now for the base of any adapter.
  void mark_base();
  /// The frozen weights that are no longer the base's. A meeting, at which each rank compares its
  /// part of any that may have been written with the folder.
  std::set<std::string> changed_weights() const;

  /// The folder that it came from, or "".
  std::string origin;
  std::optional<Adapter> adapter;
  /// The ranks that share each sequence. Only a decoder has any.
  Ranks team;

 protected:
  /// `padding` is the token whose vector gets no gradient from being looked up.
  Network(Settings settings, models::ModelConfig config, const models::ModelOptions& options,
          std::optional<std::int64_t> padding);

  /// Ends a constructor: checks the model's size, and gives it its type.
  void finish(DType dtype);
  /// A probability of dropout, unless the options have their own.
  double dropout_rate(const char* key, double fallback) const;
  /// The config.json that it came from, with what has changed in every architecture.
  Settings exported(const char* architecture) const;

  /// Applies a block to x, as a checkpoint if the options say so and a graph is recorded. That
  /// keeps a copy of the block, so the graph may outlive the model. `earlier`, unless it is null,
  /// gets x.
  template <class Block, class... Constants>
  Tensor run(const Block& block, const Tensor& x, std::vector<Tensor>* earlier,
             const Constants&... constants) const {
    if (earlier != nullptr) earlier->push_back(x);
    if (!options_.recompute || !is_grad_enabled()) return block(x, constants...);
    return checkpoint([=](const Tensor& input) { return block(input, constants...); }, x);
  }

  Settings settings_;
  models::ModelConfig config_;
  models::ModelOptions options_;
  nn::Embedding tokens_;

  std::optional<std::int64_t> padding_;
  /// How many types of token it tells apart, or 0 if it has no table for them.
  std::int64_t token_types_ = 0;

 private:
  bool resized_ = false;
  /// The serial number and the version of each of the base's storages.
  std::map<std::string, std::pair<std::uint64_t, std::uint64_t>> base_;
};

/// Rows of a table. That of `padding` gets no gradient from being looked up.
Tensor look_up(const nn::Embedding& table, const Tensor& ids, std::optional<std::int64_t> padding);

/// The width of a head that has an equal share of the model's.
std::int64_t head_width(const Settings& settings, const models::ModelConfig& config);

/// The pad_token_id of a configuration, or else `fallback`. Like a Python index, it may count back.
std::optional<std::int64_t> padding_token(const Settings& settings, std::int64_t vocabulary,
                                          std::optional<std::int64_t> fallback);

/// `name`, which starts with `prefix` from now on.
inline std::string with_prefix(const std::string& prefix, const std::string& name) {
  return name.starts_with(prefix) ? name : prefix + name;
}

}  // namespace shardgrad::detail
