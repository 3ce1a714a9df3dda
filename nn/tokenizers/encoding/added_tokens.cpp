#include "shardgrad/nn/tokenizers/encoding/added_tokens.h"

#include <array>

#include "shardgrad/nn/tokenizers/text/unicode.h"

namespace shardgrad::detail {
namespace {

/// The tokens by their bytes.
class Trie {
 public:
  explicit Trie(std::vector<AddedToken> tokens) : tokens_(std::move(tokens)) {
    for (std::size_t i = 0; i < tokens_.size(); ++i) {
      std::size_t node = 0;
      for (const char byte : tokens_[i].content) {
        node = children_.try_emplace(edge(node, byte), children_.size() + 1).first->second;
      }
      ends_.try_emplace(node, i);
      starts_[static_cast<unsigned char>(tokens_[i].content[0])] = true;
      strips_left_ |= tokens_[i].lstrip;
    }
  }

  struct Found {
    const AddedToken* token = nullptr;  ///< The longest that the text starts with.
    bool reached_end = false;           ///< Whether the search used all of the text.
  };

  Found search(std::string_view rest) const {
    Found found;
    std::size_t node = 0;
    for (const char byte : rest) {
      const auto child = children_.find(edge(node, byte));
      if (child == children_.end()) return found;
      node = child->second;
      if (const auto end = ends_.find(node); end != ends_.end()) {
        found.token = &tokens_[end->second];
      }
    }
    found.reached_end = true;
    return found;
  }

  bool may_start(char byte) const { return starts_[static_cast<unsigned char>(byte)]; }
  bool strips_left() const { return strips_left_; }

 private:
  static std::size_t edge(std::size_t node, char byte) {
    return node << 8 | static_cast<unsigned char>(byte);
  }

  std::vector<AddedToken> tokens_;
  std::unordered_map<std::size_t, std::size_t> children_;
  std::unordered_map<std::size_t, std::size_t> ends_;
  std::array<bool, 256> starts_{};
  bool strips_left_ = false;
};

class FindAddedTokens final : public TextStage {
 public:
  FindAddedTokens(TextStage* next, Output& output, std::shared_ptr<const Trie> trie)
      : next_(next), output_(output), trie_(std::move(trie)) {}

  void take(std::string_view part, bool last) override {
    held_ += part;
    const std::string_view all = held_;
    std::size_t passed = 0;
    std::size_t at = 0;
    while (at < all.size()) {
      const Trie::Found found =
          trie_->may_start(all[at]) ? trie_->search(all.substr(at)) : Trie::Found{};
      if (found.reached_end && !last) break;
      const std::size_t end = at + (found.token != nullptr ? found.token->content.size() : 1);
      if (found.token != nullptr && counts(*found.token, all.substr(0, at), all.substr(end))) {
        pass_text(all.substr(passed, at - passed));
        end_span(found.token->lstrip);
        output_.ids.push_back(found.token->id);
        output_.after_added_token = true;
        dropping_space_ = found.token->rstrip;
        passed = end;
      }
      at = end;
    }
    pass_text(all.substr(passed, at - passed));
    after_word_ = !last && ends_in_word(all.substr(0, at));
    held_.erase(0, at);
    if (last) end_span(false);
  }

 private:
  bool ends_in_word(std::string_view before) const {
    return before.empty() ? after_word_ : is_word_character(pop_last_code_point(before));
  }

  bool counts(const AddedToken& token, std::string_view before, std::string_view after) const {
    if (token.as_text) return false;
    if (!token.single_word) return true;
    return !ends_in_word(before) && (after.empty() || !is_word_character(pop_code_point(after)));
  }

  void pass_text(std::string_view plain) {
    if (dropping_space_) plain = without_leading_space(plain);
    if (plain.empty()) return;
    dropping_space_ = false;
    const std::string_view sure = trie_->strips_left() ? without_trailing_space(plain) : plain;
    if (!sure.empty()) {
      if (!space_.empty()) next_->take(space_, false);
      space_.clear();
      next_->take(sure, false);
    }
    space_ += plain.substr(sure.size());
  }

  void end_span(bool strip) {
    if (strip) space_.clear();
    next_->take(space_, true);
    space_.clear();
    dropping_space_ = false;
  }

  TextStage* next_;
  Output& output_;
  std::shared_ptr<const Trie> trie_;
  std::string held_;         ///< What may be the start of a token.
  std::string space_;        ///< White space before that, which a token may yet take.
  bool after_word_ = false;  ///< Whether `held_` follows a character of a word.
  bool dropping_space_ = false;
};

}  // namespace

StageMaker find_added_tokens(std::vector<AddedToken> tokens) {
  return stage_of<FindAddedTokens>(std::make_shared<const Trie>(std::move(tokens)));
}

}  // namespace shardgrad::detail
