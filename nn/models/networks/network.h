#pragma once

#include <set>

#include "shardgrad/autograd/checkpoint.h"
#include "shardgrad/nn/layers.h"
#include "shardgrad/nn/models/folder/folder.h"
#include "shardgrad/nn/models/folder/weights.h"
#include "shardgrad/nn/models/layers/projection.h"
#include "shardgrad/nn/models/lora/adapter.h"
#include "shardgrad/nn/models/model.h"

namespace shardgrad::detail {

/// What transformers calls a language model's output layer.
constexpr const char* kHead = "lm_head";

/// What a `Model` is: the layers of one architecture, and what is saved with them.
class Network : public nn::Module {
 public:
  /// One that shares the parameters.
  virtual std::unique_ptr<Network> copy() const = 0;
  /// The linear layers of the blocks.
  virtual std::vector<Projection*> projections() = 0;
  /// The layer that gives a language model's logits, or null.
  virtual Projection* output_layer() { return nullptr; }
  /// The files that transformers needs beside the weights.
  virtual Files files() const = 0;

  /// Whether it is a classifier, whose head an adapter includes. The next three are about that.
  virtual bool classifies() const { return false; }
  virtual std::vector<std::string> labels() const { return {}; }
  virtual Parameters classifier() const { return {}; }
  virtual void new_classifier(const std::vector<std::string>& /*labels*/) {}

  const models::ModelConfig& config() const { return config_; }
  DType dtype() const { return tokens_.weight.dtype(); }
  Device device() const { return tokens_.weight.device(); }

  Tensor embed(const Tensor& ids) const;
  /// The input embeddings of ids or embeddings of [batch, positions]. Errors name `op`.
  Tensor embeddings_of(const char* op, const Tensor& input) const;
  /// Throws unless x is input embeddings that fit the context.
  void check_embeddings(const char* op, const Tensor& x) const;
  /// Which keys of x attention sees, from a mask of [batch, positions]. Undefined for none.
  static Tensor visible_keys(const char* op, const Tensor& attention_mask, const Tensor& x);

  /// From those keys, how much padding comes before each text: [batch, 1].
  static Tensor leading_padding(const Tensor& keys);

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

 protected:
  /// `padding` is the token whose vector gets no gradient from being looked up.
  Network(Settings settings, models::ModelConfig config, const models::ModelOptions& options,
          std::optional<std::int64_t> padding);

  /// Where in its text each position of x lies, from `first` on.
  static Tensor positions_of(const Tensor& x, const Tensor& keys, std::int64_t first = 0);
  /// Ends a constructor: checks the model's size, and gives it its type.
  void finish(DType dtype);
  /// A probability of dropout, unless the options have their own.
  double dropout_rate(const char* key, double fallback) const;
  /// The config.json that it came from, with what has changed in every architecture.
  Settings exported(const char* architecture) const;

  /// Applies a block to x, as a checkpoint if the options say so. That keeps a copy of the block,
  /// so a graph may outlive the model.
  template <class Block, class... Constants>
  Tensor run(const Block& block, const Tensor& x, const Constants&... constants) const {
    if (!options_.recompute) return block(x, constants...);
    return checkpoint([=](const Tensor& input) { return block(input, constants...); }, x);
  }

  Settings settings_;
  models::ModelConfig config_;
  models::ModelOptions options_;
  nn::Embedding tokens_;

 private:
  std::optional<std::int64_t> padding_;
  /// The serial number and the version of each of the base's storages.
  std::map<std::string, std::pair<std::uint64_t, std::uint64_t>> base_;
};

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
