#include "shardgrad/nn/tokenizers/text/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <cctype>
#include <limits>

#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

[[noreturn]] void give_up(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  fail("cannot split the text into words: {}", reinterpret_cast<const char*>(message.data()));
}

}  // namespace

struct Regex::Compiled {
  Owned<pcre2_code> code{nullptr, pcre2_code_free};
  Owned<pcre2_match_context> context{pcre2_match_context_create(nullptr), pcre2_match_context_free};
};

Regex::Regex(const std::string& expression) {
  auto compiled = std::make_shared<Compiled>();
  int error = 0;
  PCRE2_SIZE offset = 0;
  compiled->code.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(expression.data()),
                                     expression.size(), PCRE2_UTF, &error, &offset, nullptr));
  if (!compiled->code) give_up(error);
  // Failing this, it interprets.
  pcre2_jit_compile(compiled->code.get(), PCRE2_JIT_COMPLETE | PCRE2_JIT_PARTIAL_HARD);
  // The default limit would stop at one very long run of spaces.
  pcre2_set_match_limit(compiled->context.get(), std::numeric_limits<std::uint32_t>::max());
  compiled_ = std::move(compiled);
}

std::string Regex::escaped(std::string_view literal) {
  std::string expression;
  for (const char c : literal) {
    if (std::ispunct(static_cast<unsigned char>(c)) != 0) expression += '\\';
    expression += c;
  }
  return expression;
}

void Regex::split(std::string_view text,
                  const std::function<void(std::string_view, bool)>& take) const {
  RegexStream(*this).scan(text, true, take);
}

bool Regex::needs_context() const {
  std::uint32_t matches_empty = 0;
  std::uint32_t looks_behind = 0;
  pcre2_pattern_info(compiled_->code.get(), PCRE2_INFO_MATCHEMPTY, &matches_empty);
  pcre2_pattern_info(compiled_->code.get(), PCRE2_INFO_MAXLOOKBEHIND, &looks_behind);
  return matches_empty != 0 || looks_behind != 0;
}

struct RegexStream::Match {
  Owned<pcre2_match_data> data{pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
};

RegexStream::RegexStream(Regex regex)
    : regex_(std::move(regex)), match_(std::make_unique<Match>()) {}

RegexStream::~RegexStream() = default;

void RegexStream::feed(std::string_view part, bool last,
                       const std::function<void(std::string_view, bool)>& take) {
  if (held_.empty()) {
    held_ = part.substr(scan(part, last, take));
  } else {
    held_ += part;
    // A long match is tried again only when it has doubled, which keeps the time linear.
    constexpr std::size_t kLong = 256;
    if (!last && scanned_ > kLong && held_.size() < 2 * scanned_) return;
    held_.erase(0, scan(held_, last, take));
  }
  scanned_ = held_.size();
}

std::size_t RegexStream::scan(std::string_view text, bool last,
                              const std::function<void(std::string_view, bool)>& take) {
  const Regex::Compiled& compiled = *regex_.compiled_;
  // Checking the rest of the text at every match would take quadratic time.
  const std::uint32_t options =
      PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY | (last ? 0 : PCRE2_PARTIAL_HARD);
  const PCRE2_SIZE* found = pcre2_get_ovector_pointer(match_->data.get());
  std::size_t done = 0;
  while (done < text.size()) {
    const int result =
        pcre2_match(compiled.code.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(),
                    done, options, match_->data.get(), compiled.context.get());
    const bool matched = result >= 0;
    if (!matched && result != PCRE2_ERROR_NOMATCH && result != PCRE2_ERROR_PARTIAL) give_up(result);
    const std::size_t start = result == PCRE2_ERROR_NOMATCH ? text.size() : found[0];
    if (start > done) take(text.substr(done, start - done), false);
    if (!matched) return start;
    take(text.substr(start, found[1] - start), true);
    done = found[1];
  }
  return done;
}

}  // namespace shardgrad::detail
