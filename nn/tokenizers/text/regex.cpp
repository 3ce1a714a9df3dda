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
  pcre2_jit_compile(compiled->code.get(), PCRE2_JIT_COMPLETE);  // Failing that, it interprets.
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
  const Owned<pcre2_match_data> match(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const PCRE2_SIZE* found = pcre2_get_ovector_pointer(match.get());
  std::size_t done = 0;
  while (done < text.size()) {
    // Checking the rest of the text at every match would take quadratic time.
    const int result = pcre2_match(compiled_->code.get(), reinterpret_cast<PCRE2_SPTR>(text.data()),
                                   text.size(), done, PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY,
                                   match.get(), compiled_->context.get());
    if (result == PCRE2_ERROR_NOMATCH) return take(text.substr(done), false);
    if (result < 0) give_up(result);
    if (found[0] > done) take(text.substr(done, found[0] - done), false);
    take(text.substr(found[0], found[1] - found[0]), true);
    done = found[1];
  }
}

}  // namespace shardgrad::detail
