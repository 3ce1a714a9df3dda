#include "shardgrad/nn/tokenizers/subwords/word_piece.h"

#include <algorithm>

#include "shardgrad/nn/tokenizers/subwords/word_cache.h"
#include "shardgrad/nn/tokenizers/text/unicode.h"

namespace shardgrad::detail {
namespace {

class CoverWords final : public TextStage {
 public:
  CoverWords(TextStage* /*next*/, Output& output, WordPiece settings)
      : ids_(output.ids), settings_(std::move(settings)) {}

  void take(std::string_view part, bool last) override {
    characters_ += std::count_if(part.begin(), part.end(), starts_character);
    const bool fits = characters_ <= settings_.longest_word;
    if (fits) word_ += part;
    if (!last || characters_ == 0) return;
    fits ? words_.append(word_, ids_, [&] { cover(word_); }) : ids_.push_back(settings_.unknown);
    word_.clear();
    characters_ = 0;
  }

 private:
  void cover(std::string_view rest) {
    const Vocabulary& vocabulary = *settings_.vocabulary;
    const std::size_t before = ids_.size();
    for (std::string_view prefix; !rest.empty(); prefix = settings_.prefix) {
      std::string spelling = std::string(prefix).append(rest.substr(0, vocabulary.longest()));
      std::optional<Token> found;
      for (; spelling.size() > prefix.size(); spelling.pop_back()) {
        found = vocabulary.find(spelling);  // No token ends inside a character.
        if (found) break;
      }
      if (!found) {
        ids_.resize(before);
        return ids_.push_back(settings_.unknown);
      }
      ids_.push_back(*found);
      rest.remove_prefix(spelling.size() - prefix.size());
    }
  }

  std::vector<std::int64_t>& ids_;
  WordPiece settings_;
  std::string word_;
  std::size_t characters_ = 0;
  WordCache words_;
};

}  // namespace

StageMaker cover_words(const WordPiece& settings) { return stage_of<CoverWords>(settings); }

}  // namespace shardgrad::detail
