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
    record.prompt ? add_example(record) : add_text(record);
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
  // The example must start with the prompt's own tokens, as `generate` will give them.
  const Ids prompt = language_.encode_prompt(*record.prompt);
  Ids ids = language_.encode_completion(*record.prompt, record.text);
  if (ids.empty()) {
    refuse("{}, line {}: the tokenizer has no token for the completion", file_, record.line);
  }
  ids.insert(ids.begin(), prompt.begin(), prompt.end());
  if (!language_.model.config().eos_token_ids.empty() && !language_.is_ended(ids)) {
    ids.push_back(language_.separator());
  }
  require_vectors(ids, language_.model, language_.tokenizer,
                  fmt::format("{}, line {}", file_, record.line));
  writer_.add_example(ids, std::ssize(prompt), record.line);
}

}  // namespace samples
