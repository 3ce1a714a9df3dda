#pragma once

#include <array>
#include <optional>
#include <string>

#include "shardgrad/nn/models/folder/settings.h"
#include "shardgrad/nn/models/model.h"

namespace shardgrad::detail {

/// What sets DistilBERT, BERT and RoBERTa apart: mostly what transformers calls things.
struct BertVariant {
  enum Name : std::uint8_t { DistilBert, Bert, Roberta };

  /// The one that a config.json names. Throws for any other.
  static const BertVariant& of(const Settings& settings);

  models::ModelConfig config(const Settings& settings) const;
  std::optional<std::int64_t> padding(const Settings& settings) const;
  /// A stored tensor's name without the `model_type` before it, or "" if it is another task's.
  std::string plain_name(std::string stored) const;

  Name name;
  const char* model_type;
  /// What the names of its classes start with.
  const char* architecture;
  /// The list of blocks, and the layers of one in the order of their use.
  const char* blocks;
  std::array<const char*, 8> layers;
  /// The two layers of a classifier's head.
  const char *head_inner, *head_output;
  /// The settings for dropout.
  const char *dropout, *attention_dropout, *head_dropout;
};

}  // namespace shardgrad::detail
