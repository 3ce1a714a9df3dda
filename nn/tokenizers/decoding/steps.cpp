#include "shardgrad/nn/tokenizers/decoding/steps.h"

#include <array>
#include <charconv>
#include <utility>

#include "shardgrad/nn/tokenizers/encoding/byte_level.h"
#include "shardgrad/nn/tokenizers/text/unicode.h"

namespace shardgrad::detail {
namespace {

/// A step that holds nothing back.
class RewriteTokens final : public DecodingStep {
 public:
  using Rewrite = std::function<std::string(std::string token, bool first)>;
  explicit RewriteTokens(Rewrite rewrite) : rewrite_(std::move(rewrite)) {}

  void take(std::string token, std::vector<std::string>& out) override {
    out.push_back(rewrite_(std::move(token), std::exchange(first_, false)));
  }

 private:
  Rewrite rewrite_;
  bool first_ = true;
};

/// Each text gets its own copy of `rewrite`, which may therefore keep a state.
StepMaker rewriting(RewriteTokens::Rewrite rewrite) {
  return [rewrite = std::move(rewrite)] { return std::make_unique<RewriteTokens>(rewrite); };
}

class ReadSpelledBytes final : public DecodingStep {
 public:
  void take(std::string token, std::vector<std::string>& out) override {
    out.push_back(bytes_.feed(spelled_bytes(token).value_or(token)));
  }
  void finish(std::vector<std::string>& out) override { out.push_back(bytes_.finish()); }

 private:
  Utf8Stream bytes_;
};

class ReadFallbackBytes final : public DecodingStep {
 public:
  void take(std::string token, std::vector<std::string>& out) override {
    unsigned char byte = 0;
    if (token.size() == 6 && token.starts_with("<0x") && token.ends_with('>') &&
        std::from_chars(&token[3], &token[5], byte, 16).ptr == &token[5]) {
      return run_.push_back(static_cast<char>(byte));
    }
    finish(out);
    out.push_back(std::move(token));
  }

  void finish(std::vector<std::string>& out) override {
    if (utf8_prefix(run_) < run_.size()) {
      out.insert(out.end(), run_.size(), "\xef\xbf\xbd");
    } else if (!run_.empty()) {
      out.push_back(run_);
    }
    run_.clear();
  }

 private:
  std::string run_;
};

std::string replaced(std::string_view rest, std::string_view pattern, std::string_view content) {
  std::string result;
  for (auto at = rest.find(pattern); at != std::string_view::npos; at = rest.find(pattern)) {
    result.append(rest.substr(0, at)).append(content);
    rest.remove_prefix(at + pattern.size());
  }
  return result.append(rest);
}

std::string cleaned_up(std::string token) {
  static constexpr std::array<std::pair<std::string_view, std::string_view>, 11> kChanges{
      {{" .", "."},
       {" ?", "?"},
       {" !", "!"},
       {" ,", ","},
       {" ' ", "'"},
       {" n't", "n't"},
       {" 'm", "'m"},
       {" do not", " don't"},
       {" 's", "'s"},
       {" 've", "'ve"},
       {" 're", "'re"}}};
  for (const auto& [pattern, content] : kChanges) token = replaced(token, pattern, content);
  return token;
}

}  // namespace

StepMaker join_with_spaces() {
  return rewriting(
      [](const std::string& token, bool first) { return first ? token : " " + token; });
}

StepMaker join_word_pieces(std::string prefix, bool clean_up) {
  return rewriting([prefix = std::move(prefix), clean_up](std::string token, bool first) {
    if (!first) token = token.starts_with(prefix) ? token.substr(prefix.size()) : " " + token;
    return clean_up ? cleaned_up(std::move(token)) : token;
  });
}

StepMaker read_spelled_bytes() {
  return [] { return std::make_unique<ReadSpelledBytes>(); };
}

StepMaker read_fallback_bytes() {
  return [] { return std::make_unique<ReadFallbackBytes>(); };
}

StepMaker replace_in_tokens(std::string pattern, std::string content, std::string in_first) {
  return rewriting([pattern = std::move(pattern), content = std::move(content),
                    in_first = std::move(in_first)](const std::string& token, bool first) {
    return replaced(token, pattern, first ? in_first : content);
  });
}

StepMaker strip_start(std::string character, std::size_t count, Stripped what) {
  return rewriting([character = std::move(character), count, what, left = count](
                       std::string_view token, bool /*first*/) mutable {
    if (what == Stripped::EachToken) left = count;
    for (; left > 0 && token.starts_with(character); --left) token.remove_prefix(character.size());
    if (!token.empty()) left = 0;
    return std::string(token);
  });
}

}  // namespace shardgrad::detail
