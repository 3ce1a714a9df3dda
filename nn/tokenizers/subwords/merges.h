#pragma once

#include <span>
#include <unordered_set>
#include <vector>

#include "shardgrad/nn/tokenizers/pipeline/vocabulary.h"

namespace shardgrad::detail {

/// The rules of byte-pair encoding: which two neighbouring tokens become one, and which go first.
class Merges {
 public:
  /// Adds a rule that is less urgent than those before it.
  void add(const std::string& left, const std::string& right, const Vocabulary& vocabulary);
  bool empty() const { return rules_.empty(); }

  /// Appends what is left of `tokens` when no rule applies any more.
  void apply(std::span<const Token> tokens, std::vector<std::int64_t>& ids) const;

  /// Whether two neighbours could ever end up in one token. If not, the tokens on either side can
  /// be merged apart, with the same result.
  bool may_join(Token left, Token right) const;

 private:
  struct Rule {
    std::int32_t rank;
    Token result;
  };
  /// The first and last characters of a token that some rule takes.
  struct Ends {
    std::int32_t first = -1;
    std::int32_t last = -1;
  };

  Ends note_ends(Token token, std::string_view spelling);

  std::unordered_map<std::uint64_t, Rule> rules_;
  std::int32_t count_ = 0;
  std::vector<Ends> ends_;
  std::unordered_set<std::uint64_t> joints_;  ///< The two characters that meet in each rule.
};

}  // namespace shardgrad::detail
