#pragma once

#include "shardgrad/nn/tokenizers/pipeline/pipeline.h"
#include "shardgrad/nn/tokenizers/text/json.h"

namespace shardgrad::detail {

/// What transformers reads on top of tokenizer.json: tokenizer_config.json, and the two older files
/// that list special and added tokens.
class Config {
 public:
  /// Any of the files may be absent.
  explicit Config(const std::filesystem::path& folder);

  /// The tokenizer's class in transformers, without "Fast". Empty if none is named.
  std::string class_name() const;
  bool splits_special_tokens() const;
  /// The token that has a role such as "eos_token". Empty if none has.
  std::string token(const char* role) const;
  /// Gives a role to a token, unless the files mention that role.
  void assume(const char* role, const char* token);

  /// Rewrites the contents of a tokenizer.json so that they follow these settings.
  void apply(Json& root) const;
  /// Follows `add_bos_token` and `add_eos_token`.
  void add_ends(Pipeline& pipeline) const;

 private:
  void apply_to_bert(Json& normalizer) const;
  void apply_prefix_space(Json& root) const;
  void apply_added_tokens(Json& tokens) const;
  /// Each as a string or an object, in the order in which transformers gives them ids.
  std::vector<Json> special_tokens() const;

  std::filesystem::path file_;
  Json settings_ = Json::object();
  std::map<std::int64_t, Json> added_;  ///< By id.
};

}  // namespace shardgrad::detail
