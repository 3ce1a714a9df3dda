#pragma once

#include <array>

#include "text/tokenizer.h"

namespace samples {

/// GPT-2's tokenizer: it splits a text into words, and merges each word's bytes in pairs.
class ByteBpe {
 public:
  /// The tokenizer with no merges, whose tokens are the 256 bytes. It takes any bytes at all.
  ByteBpe();
  /// The tokenizer of a Hugging Face folder.
  explicit ByteBpe(const std::filesystem::path& folder);

  /// A text's tokens. It must be UTF-8 unless the tokenizer is `bytewise`.
  std::vector<Token> encode(std::string_view text) const;
  /// A token's bytes, which may be part of a character. A number past the vocabulary has none.
  std::string_view decode(Token token) const;

  /// One more than the highest token.
  Token size() const { return static_cast<Token>(texts_.size()); }
  /// Whether every token is one byte.
  bool bytewise() const { return size() == 256 && merges_.empty() && !add_prefix_space_; }
  /// The files from which transformers loads this tokenizer.
  const Files& files() const { return files_; }

 private:
  struct Merge {
    std::int32_t rank;
    Token result;
  };

  explicit ByteBpe(const TokenizerSpec& spec);
  const Merge* find_merge(Token left, Token right) const;
  void encode_word(std::string_view word, std::vector<Token>& out) const;

  Files files_;
  AddedTokens added_;
  AddedTokens added_normalised_;
  bool add_prefix_space_;
  std::array<Token, 256> bytes_{};
  std::unordered_map<std::uint64_t, Merge> merges_;
  std::vector<std::string> texts_;
};

}  // namespace samples
