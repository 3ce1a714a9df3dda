#include "shardgrad/nn/tokenizers/subwords/bpe.h"

#include <algorithm>
#include <array>
#include <utility>

#include "shardgrad/nn/tokenizers/subwords/word_cache.h"
#include "shardgrad/nn/tokenizers/text/unicode.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

/// A `Bpe`, with the look-ups that every character needs made ahead.
struct Tables {
  explicit Tables(Bpe settings) : bpe(std::move(settings)) {
    for (std::size_t byte = 0; bpe.byte_fallback && byte < bytes.size(); ++byte) {
      bytes[byte] = bpe.vocabulary->find(text("<0x{:02X}>", byte));
    }
    for (std::size_t point = 0; point < first_characters.size(); ++point) {
      std::string spelling;
      append_code_point(spelling, static_cast<std::int32_t>(point));
      first_characters[point] = bpe.vocabulary->find(spelling);
    }
  }

  Bpe bpe;
  std::array<std::optional<Token>, 256> bytes;
  std::array<std::optional<Token>, 0x800> first_characters;
};

// A short span is a word, and is looked up whole. A long one may be the whole text, if nothing has
// split it. It is merged in runs, each of which ends where no rule could join two neighbours.
class MergePairs final : public TextStage {
 public:
  MergePairs(TextStage* /*next*/, Output& output, std::shared_ptr<const Tables> tables)
      : ids_(output.ids),
        tables_(std::move(tables)),
        bpe_(tables_->bpe),
        longest_word_(std::max<std::size_t>(bpe_.vocabulary->longest(), 64)) {}

  void take(std::string_view part, bool last) override {
    if (!is_long_ && word_.size() + part.size() <= longest_word_) {
      if (last && word_.empty()) return take_word(part);
      word_ += part;
      if (!last) return;
      take_word(word_);
    } else {
      take_characters(word_);
      take_characters(part);
      if (last) end_span();
      is_long_ = !last;
    }
    word_.clear();
  }

 private:
  void take_word(std::string_view word) {
    if (word.empty()) return;
    words_.append(word, ids_, [&] {
      if (const auto whole = bpe_.ignore_merges ? bpe_.vocabulary->find(word) : std::nullopt) {
        return ids_.push_back(*whole);
      }
      take_characters(word);
      end_span();
    });
  }

  void take_characters(std::string_view rest) {
    while (!rest.empty()) {
      const char* start = rest.data();
      const auto point = static_cast<std::size_t>(pop_code_point(rest));
      const std::string_view character(start, rest.data());
      const std::optional<Token> known = point < tables_->first_characters.size()
                                             ? tables_->first_characters[point]
                                             : bpe_.vocabulary->find(character);
      if (known) {
        settle_unknown();
        push(*known);
      } else {
        take_unknown(character);
      }
    }
  }

  void take_unknown(std::string_view character) {
    const auto token_of = [&](char byte) {
      return tables_->bytes[static_cast<unsigned char>(byte)];
    };
    if (std::all_of(character.begin(), character.end(), token_of)) {
      // The tokenizers package puts these before an unknown token that is still owed.
      for (const char byte : character) push(*token_of(byte));
    } else if (bpe_.unknown) {
      if (!bpe_.fuse_unknown) settle_unknown();
      owes_unknown_ = true;
    }
  }

  void settle_unknown() {
    if (std::exchange(owes_unknown_, false)) push(*bpe_.unknown);
  }

  void push(Token token) {
    if (!run_.empty() && !bpe_.merges.may_join(run_.back(), token)) merge_run();
    run_.push_back(token);
  }

  void merge_run() {
    if (run_.size() == 1) {
      ids_.push_back(run_[0]);
    } else if (!run_.empty()) {
      const std::string_view key(reinterpret_cast<const char*>(run_.data()),
                                 run_.size() * sizeof(Token));
      runs_.append(key, ids_, [&] { bpe_.merges.apply(run_, ids_); });
    }
    run_.clear();
  }

  void end_span() {
    settle_unknown();
    merge_run();
  }

  std::vector<std::int64_t>& ids_;
  std::shared_ptr<const Tables> tables_;
  const Bpe& bpe_;
  std::size_t longest_word_;
  std::string word_;  ///< The span so far, unless it is long.
  bool is_long_ = false;
  std::vector<Token> run_;
  bool owes_unknown_ = false;
  WordCache words_;
  WordCache runs_;
};

}  // namespace

StageMaker merge_pairs(Bpe bpe) {
  return stage_of<MergePairs>(std::make_shared<const Tables>(std::move(bpe)));
}

}  // namespace shardgrad::detail
