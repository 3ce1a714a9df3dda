#include "corpus/encoder.h"

#include <algorithm>

#include "job/refuse.h"

namespace samples {

Encoder::Encoder(const LanguageModel& language, const std::string& file, bool json_lines,
                 TokenWriter& writer)
    : language_(language), writer_(writer), file_(file) {
  if (!json_lines) {
    plain_.emplace(language.tokenizer);
    return;
  }
  records_.emplace(file, [this](const Record& record) {
    record.prompt ? add_example(record) : add_text(record);
  });
}

void Encoder::feed(std::string_view piece) {
  records_ ? records_->feed(piece) : writer_.add_text(plain_->feed(piece));
}

void Encoder::finish() {
  if (plain_) writer_.add_text(plain_->finish());
}

bool Encoder::is_ended(const Ids& ids) const {
  const Ids& ends = language_.model.config().eos_token_ids;
  return !ids.empty() && std::count(ends.begin(), ends.end(), ids.back()) > 0;
}

void Encoder::add_text(const Record& record) {
  if (record.text.empty()) return;
  Ids ids = language_.tokenizer.encode(record.text);
  if (!is_ended(ids)) ids.push_back(language_.separator());
  writer_.add_text(ids);
}

void Encoder::add_example(const Record& record) {
  // The example must start with the prompt's own tokens, as `generate` will give them. If no token
  // spans the seam, the whole is encoded at once, since some tokenizers start a text with a space.
  const Ids prompt = language_.encode_prompt(*record.prompt);
  Ids ids = language_.tokenizer.encode(*record.prompt + record.text);
  if (ids.size() <= prompt.size() || !std::equal(prompt.begin(), prompt.end(), ids.begin())) {
    ids = language_.tokenizer.encode(record.text, {.add_special_tokens = false});
    if (ids.empty()) {
      refuse("{}, line {}: the tokenizer has no token for the completion", file_, record.line);
    }
    ids.insert(ids.begin(), prompt.begin(), prompt.end());
  }
  if (!language_.model.config().eos_token_ids.empty() && !is_ended(ids)) {
    ids.push_back(language_.separator());
  }
  writer_.add_example(ids, std::ssize(prompt), record.line);
}

}  // namespace samples
