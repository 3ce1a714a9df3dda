#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

namespace shardgrad::detail {

/// A token's id.
using Token = std::int32_t;

/// Lets a map be searched with a view, and no copy.
struct TextHash {
  using is_transparent = void;
  std::size_t operator()(std::string_view key) const { return std::hash<std::string_view>{}(key); }
};

template <class T>
using TextMap = std::unordered_map<std::string, T, TextHash, std::equal_to<>>;

/// Tokens by their spellings, and spellings by their tokens.
class Vocabulary {
 public:
  /// Errors name `source`.
  explicit Vocabulary(std::string source) : source_(std::move(source)) {}

  /// Refuses an id that has another spelling.
  void add(const std::string& spelling, Token id);

  std::optional<Token> find(std::string_view spelling) const;
  /// The id of a token that must exist.
  Token id(std::string_view spelling) const;
  /// Null if the id is no token.
  const std::string* spelling(Token id) const;

  Token count() const { return static_cast<Token>(ids_.size()); }
  /// One more than the highest id.
  Token end() const { return end_; }
  /// The most bytes that a spelling has.
  std::size_t longest() const { return longest_; }

 private:
  std::string source_;
  TextMap<Token> ids_;
  std::unordered_map<Token, std::string> spellings_;
  Token end_ = 0;
  std::size_t longest_ = 0;
};

}  // namespace shardgrad::detail
