#pragma once

#include "shardgrad/nn/tokenizers/encoding/stage.h"
#include "shardgrad/nn/tokenizers/subwords/merges.h"

namespace shardgrad::detail {

/// Byte-pair encoding: each character of a span is a token, and then neighbours are merged.
struct Bpe {
  std::shared_ptr<const Vocabulary> vocabulary;
  Merges merges;
  /// Whether a span that is in the vocabulary is that token, whatever the merges would give.
  bool ignore_merges = false;
  /// Whether a character that is not in the vocabulary becomes tokens such as "<0x0A>".
  bool byte_fallback = false;
  /// What it becomes failing that. With none, it is dropped.
  std::optional<Token> unknown;
  /// Whether a run of those is one token.
  bool fuse_unknown = false;
};

/// The last stage of a chain.
StageMaker merge_pairs(Bpe bpe);

}  // namespace shardgrad::detail
