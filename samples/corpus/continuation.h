#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "corpus/framing.h"
#include "text/unicode.h"

namespace samples {

/// Turns the tokens that follow a prompt into text.
///
/// A token's text can depend on those before it: some tokenizers drop the space that starts a text.
/// So the prompt is decoded too, and as much text as it makes is passed over.
class Continuation {
 public:
  Continuation(const sg::models::Tokenizer& tokenizer, const Ids& prompt,
               std::function<void(std::string_view)> take)
      : stream_(tokenizer), prompt_(tokenizer.decode(prompt)), take_(std::move(take)) {
    for (const std::int64_t id : prompt) feed(id);
  }

  void feed(std::int64_t id) { pass_on(stream_.feed(id)); }
  void finish() { pass_on(stream_.finish()); }

 private:
  void pass_on(std::string_view text) {
    while (passed_ < prompt_.size() && !text.empty()) {
      const std::string_view from = text;
      pop_code_point(text);
      const std::string_view character = from.substr(0, from.size() - text.size());
      // A broken character after the prompt's last can turn each of that one's bytes into U+FFFD.
      passed_ +=
          std::string_view(prompt_).substr(passed_).starts_with(character) ? character.size() : 1;
    }
    if (!text.empty()) take_(text);
  }

  sg::models::DecodeStream stream_;
  std::string prompt_;
  std::size_t passed_ = 0;
  std::function<void(std::string_view)> take_;
};

}  // namespace samples
