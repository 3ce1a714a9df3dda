#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "text/plumbing.h"

namespace samples {

/// A token's number.
using Token = std::int32_t;

/// The number of each token's text.
using Vocabulary = std::unordered_map<std::string, Token>;

/// Small files by name, with their bytes.
using Files = std::map<std::string, std::string>;

/// The names that a tokenizer's files can have.
inline constexpr std::array kTokenizerFiles{"tokenizer.json",
                                            "tokenizer_config.json",
                                            "special_tokens_map.json",
                                            "added_tokens.json",
                                            "vocab.json",
                                            "merges.txt",
                                            "vocab.txt"};

/// Texts such as "<|endoftext|>" that are one token wherever they stand.
class AddedTokens {
 public:
  AddedTokens() = default;
  explicit AddedTokens(Vocabulary tokens);

  /// Appends the added tokens of `text` to `out`, and lets `rest` append what lies between them.
  void encode(std::string_view text, std::vector<Token>& out,
              const std::function<void(std::string_view)>& rest) const;

 private:
  Vocabulary tokens_;
  std::optional<Regex> pattern_;
};

/// A tokenizer as a Hugging Face folder describes it, in tokenizer.json or in the older files.
struct TokenizerSpec {
  /// The two kinds that the samples' models use.
  enum class Kind : std::uint8_t { ByteBpe, WordPiece };

  std::filesystem::path source;  ///< The file that messages name.
  Files files;                   ///< All of the tokenizer's files, to export with a model.
  Vocabulary vocabulary;
  Vocabulary added;             ///< Found in the text as it is.
  Vocabulary added_normalised;  ///< Found in the normalised text.

  std::vector<std::pair<std::string, std::string>> merges;  ///< BPE's, the most urgent first.
  bool add_prefix_space = false;

  bool lowercase = true;  ///< From here on, WordPiece's.
  bool strip_accents = true;
  bool split_chinese = true;

  /// Reads a folder's tokenizer, and refuses any setting that would give other ids than its own.
  static TokenizerSpec read(const std::filesystem::path& folder, Kind kind);

  /// One more than the highest token.
  Token size() const;
  /// The number of a token that must exist.
  Token id(const std::string& token) const;
};

/// Refuses a text that is not UTF-8.
void require_utf8(std::string_view text);

}  // namespace samples
