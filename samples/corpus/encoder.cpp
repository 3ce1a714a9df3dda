#include "corpus/encoder.h"

#include "job/refuse.h"

namespace samples {

Encoder::Encoder(const LanguageModel& language, const std::string& file, bool json_lines,
                 TokenWriter& writer)
    : language_(language), writer_(writer), file_(file) {
  if (!json_lines) {
    plain_.emplace(language.tokenizer, kBare);
    return;
  }
  records_.emplace(file, [this](const Record& record) {
    record.segments.empty() ? add_text(record) : add_example(record);
  });
}

void Encoder::feed(std::string_view piece) {
  records_ ? records_->feed(piece) : add_plain(plain_->feed(piece));
}

void Encoder::finish() {
  if (!plain_) return;
  add_plain(plain_->finish());
  if (!last_.empty()) writer_.add_text(language_.framing.closing_after(last_));
}

void Encoder::add_plain(Ids ids) {
  constexpr std::ptrdiff_t kRemembered = 256;
  if (ids.empty()) return;
  if (last_.empty()) ids = language_.framing.opened(ids);
  require_vectors(ids, language_.model, language_.tokenizer, file_);
  writer_.add_text(ids);
  last_.insert(last_.end(), ids.end() - std::min(kRemembered, std::ssize(ids)), ids.end());
  last_.erase(last_.begin(), last_.end() - std::min(kRemembered, std::ssize(last_)));
}

void Encoder::add_text(const Record& record) {
  if (record.text.empty()) return;
  Ids ids = language_.framing.encode(record.text);
  if (!language_.is_ended(ids)) ids.push_back(language_.separator());
  require_vectors(ids, language_.model, language_.tokenizer,
                  fmt::format("{}, line {}", file_, record.line));
  writer_.add_text(ids);
}

void Encoder::add_example(const Record& record) {
  const std::string place = fmt::format("{}, line {}", file_, record.line);
  // Nothing that counts could see a last segment that is given. But the text does not end before
  // it.
  const bool ends = record.segments.back().train;
  const auto segments = std::span(record.segments).first(record.segments.size() - (ends ? 0 : 1));
  // The example must start with the prompt's own tokens, as `generate` will give them.
  Ids ids = language_.encode_prompt(segments[0].text);
  const std::int64_t prompt_size = std::ssize(ids);
  std::vector<bool> given(ids.size());  // after the prompt
  for (std::size_t i = 1; i < segments.size(); ++i) {
    const Ids more = language_.encode_completion(segments[i - 1].text, segments[i].text);
    if (more.empty() && segments[i].train) {
      refuse("{}: the tokenizer has no token for the completion", place);
    }
    ids.insert(ids.end(), more.begin(), more.end());
    given.resize(ids.size(), !segments[i].train);
  }
  if (ends && !language_.model.config().eos_token_ids.empty() && !language_.is_ended(ids)) {
    ids.push_back(language_.separator());
  }
  require_vectors(ids, language_.model, language_.tokenizer, place);
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (given[i]) ids[i] = ~ids[i];
  }
  writer_.add_example(ids, prompt_size, record.line);
}

}  // namespace samples
