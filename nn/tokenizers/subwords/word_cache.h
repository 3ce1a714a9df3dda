#pragma once

#include <vector>

#include "shardgrad/nn/tokenizers/pipeline/vocabulary.h"

namespace shardgrad::detail {

/// The ids of words that came before, since most words recur. Its size is bounded.
class WordCache {
 public:
  /// Appends a word's ids to `ids`. If they are not known, `encode()` must do so.
  template <class Encode>
  void append(std::string_view word, std::vector<std::int64_t>& ids, const Encode& encode) {
    if (word.size() > kLongestWord) return encode();
    if (const auto found = places_.find(word); found != places_.end()) {
      for (auto i = found->second.begin; i < found->second.end; ++i) ids.push_back(tokens_[i]);
      return;
    }
    // Starting again lets the cache follow a text that changes its language.
    if (places_.size() >= kMostWords || tokens_.size() >= kMostTokens) {
      places_.clear();
      tokens_.clear();
    }
    const std::size_t first = ids.size();
    encode();
    const auto begin = static_cast<std::uint32_t>(tokens_.size());
    for (std::size_t i = first; i < ids.size(); ++i) tokens_.push_back(static_cast<Token>(ids[i]));
    places_.emplace(word, Place{begin, static_cast<std::uint32_t>(tokens_.size())});
  }

 private:
  static constexpr std::size_t kLongestWord = 128;
  static constexpr std::size_t kMostWords = 1 << 17;
  static constexpr std::size_t kMostTokens = 1 << 20;

  struct Place {
    std::uint32_t begin;
    std::uint32_t end;
  };

  TextMap<Place> places_;
  std::vector<Token> tokens_;
};

}  // namespace shardgrad::detail
