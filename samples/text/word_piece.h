#pragma once

#include "text/tokenizer.h"

namespace samples {

/// BERT's tokenizer: it normalises a text, splits it into words, and covers each word with the
/// longest pieces that it knows.
class WordPiece {
 public:
  /// The tokenizer of a Hugging Face folder.
  explicit WordPiece(const std::filesystem::path& folder);

  /// The text's tokens between [CLS] and [SEP], cut so that there are at most `limit` in all.
  std::vector<Token> encode(std::string_view text, std::size_t limit = SIZE_MAX) const;

  /// One more than the highest token.
  Token size() const { return spec_.size(); }
  /// The token that fills short rows.
  Token padding() const { return spec_.id("[PAD]"); }
  /// The files from which transformers loads this tokenizer.
  const Files& files() const { return spec_.files; }

 private:
  std::string normalised(std::string_view text) const;
  void encode_words(std::string_view text, std::vector<Token>& out) const;
  void encode_word(std::string_view word, std::vector<Token>& out) const;

  TokenizerSpec spec_;
  AddedTokens added_;
  AddedTokens added_normalised_;
};

}  // namespace samples
