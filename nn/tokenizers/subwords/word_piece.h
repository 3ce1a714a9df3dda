#pragma once

#include "shardgrad/nn/tokenizers/encoding/stage.h"
#include "shardgrad/nn/tokenizers/pipeline/vocabulary.h"

namespace shardgrad::detail {

/// BERT's way to cover a word: from the left, with the longest tokens that fit.
struct WordPiece {
  std::shared_ptr<const Vocabulary> vocabulary;
  std::string prefix;        ///< Marks the tokens that do not start a word.
  Token unknown;             ///< Stands for a word that cannot be covered, or is too long.
  std::size_t longest_word;  ///< In characters.
};

/// The last stage of a chain.
StageMaker cover_words(const WordPiece& settings);

}  // namespace shardgrad::detail
