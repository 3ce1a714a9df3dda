#include "corpus/encoder.h"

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

void Encoder::add_text(const Record& record) {
  if (record.text.empty()) return;
  Ids ids = language_.tokenizer.encode(record.text);
  if (!language_.is_ended(ids)) ids.push_back(language_.separator());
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
  writer_.add_example(ids, std::ssize(prompt), record.line);
}

}  // namespace samples
