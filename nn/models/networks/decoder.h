#pragma once

#include <span>

#include "shardgrad/nn/models/folder/weights.h"
#include "shardgrad/nn/models/layers/attention.h"
#include "shardgrad/nn/models/networks/network.h"

namespace shardgrad::detail {

/// The network of a `CausalLM`.
class Decoder : public Network {
 public:
  /// The output layer. Its weight is [vocabulary, width].
  const Projection& head() const { return *head_; }
  Projection* output_layer() override { return &*head_; }

  /// Takes its weights, and the tokens that end a text, from a folder.
  void load(const std::filesystem::path& folder);
  Files files() const override;
  Weights weights_in(const std::filesystem::path& folder) const override;

 protected:
  using Network::Network;

  /// The name in the model of a tensor in a published file, or "" to pass it over.
  virtual std::string own_name(const std::string& stored) const = 0;
  /// The class of transformers that loads it.
  virtual const char* architecture() const = 0;

  /// Makes the output layer, which may be the token embedding.
  void add_head(bool tied_by_default);
  /// Reads the tokens that end a text, if the settings name any.
  void read_end_tokens(const Settings& settings);

  std::optional<Projection> head_;

 private:
  std::optional<Settings> generation_;
};

/// A new decoder of the architecture that a config.json names.
std::unique_ptr<Decoder> make_decoder(const Settings& settings,
                                      const models::ModelOptions& options);

}  // namespace shardgrad::detail
