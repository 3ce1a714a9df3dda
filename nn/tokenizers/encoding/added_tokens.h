#pragma once

#include "shardgrad/nn/tokenizers/encoding/stage.h"
#include "shardgrad/nn/tokenizers/pipeline/vocabulary.h"

namespace shardgrad::detail {

/// A text such as "<|endoftext|>" that is one token wherever it stands.
struct AddedToken {
  std::string content;
  Token id = 0;
  bool lstrip = false;       ///< It takes the white space before it.
  bool rstrip = false;       ///< It takes the white space after it.
  bool single_word = false;  ///< It does not count where it touches a word.
  bool as_text = false;      ///< It never counts, but still hides the tokens that overlap it.
};

/// Puts out the tokens that a span holds, and passes on what lies between them. Of those that
/// overlap, the one that starts first wins, and then the longest.
StageMaker find_added_tokens(std::vector<AddedToken> tokens);

}  // namespace shardgrad::detail
