#include "shardgrad/nn/tokenizers/encoding/split.h"

namespace shardgrad::detail {
namespace {

class Split final : public TextStage {
 public:
  Split(TextStage* next, Output& /*output*/, const Regex& pattern, Matches matches)
      : next_(next), stream_(pattern), matches_(matches) {}

  void take(std::string_view part, bool last) override {
    stream_.feed(part, last, [this](std::string_view piece, bool matched) {
      matched ? take_match(piece) : take_other(piece);
      after_match_ = matched;
    });
    if (last) end_span();
  }

 private:
  void take_match(std::string_view match) {
    const bool continues = matches_ == Matches::MergedWithPrevious ||
                           (matches_ == Matches::Contiguous && after_match_);
    if (!continues) end_span();
    if (matches_ == Matches::Removed) return;
    in_span_ = matches_ == Matches::Contiguous || matches_ == Matches::MergedWithNext;
    next_->take(match, !in_span_);
  }

  void take_other(std::string_view other) {
    if (matches_ == Matches::Only) return;
    if (matches_ == Matches::Contiguous && after_match_) end_span();
    in_span_ = true;
    next_->take(other, false);
  }

  void end_span() {
    if (in_span_) next_->take({}, true);
    in_span_ = false;
  }

  TextStage* next_;
  RegexStream stream_;
  Matches matches_;
  bool in_span_ = false;
  bool after_match_ = false;
};

}  // namespace

StageMaker split(const Regex& pattern, Matches matches) {
  return stage_of<Split>(pattern, matches);
}

}  // namespace shardgrad::detail
