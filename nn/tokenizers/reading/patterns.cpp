#include "shardgrad/nn/tokenizers/reading/patterns.h"

#include <cctype>

#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

/// PCRE2's own \s differs from Unicode's white space, so that is spelled out.
constexpr std::string_view kSpace = R"(\t-\r\x{85}\p{Z})";

/// An escape in PCRE2's syntax, or nothing if the two libraries may disagree on it.
std::string translated_escape(std::string_view rest, bool in_class) {
  if (rest.size() < 2) return "";
  const char letter = rest[1];
  if (letter == 's') return in_class ? std::string(kSpace) : text("[{}]", kSpace);
  if (letter == 'S') return in_class ? "" : text("[^{}]", kSpace);
  if (letter == 'd') return R"(\p{Nd})";
  if (letter == 'D') return R"(\P{Nd})";
  const bool braced =
      std::string_view("pPx").find(letter) != std::string_view::npos && rest.substr(2, 1) == "{";
  const bool plain = std::string_view("fnrt").find(letter) != std::string_view::npos ||
                     std::isalnum(static_cast<unsigned char>(letter)) == 0;
  return braced || plain ? std::string(rest.substr(0, 2)) : "";
}

/// Whether the two libraries agree on what `rest` starts with, which is no escape.
bool is_shared(std::string_view rest, bool in_class) {
  if (in_class) return rest[0] != '[' && !rest.starts_with("&&");
  if (rest.starts_with("(?")) {
    return rest.starts_with("(?:") || rest.starts_with("(?i:") || rest.starts_with("(?=") ||
           rest.starts_with("(?!") || rest.starts_with("(?>");
  }
  if (rest[0] == '{') {
    // Oniguruma reads {,n} as a count, {n}? as an optional one, and {n,m}+ as a repeated one.
    const std::size_t end = std::min(rest.find_first_not_of("0123456789,", 1), rest.size());
    return !rest.starts_with("{,") && rest.substr(end, 2) != "}+" && rest.substr(end, 2) != "}?";
  }
  return rest[0] != '^' && rest[0] != '$' && !rest.starts_with("(*") && !rest.starts_with("[]") &&
         !rest.starts_with("[^]");
}

}  // namespace

Regex read_pattern(std::string_view expression, const std::string& source) {
  std::string translated;
  bool in_class = false;
  for (std::string_view rest = expression; !rest.empty();) {
    const bool escape = rest[0] == '\\';
    std::string next;
    if (escape) {
      next = translated_escape(rest, in_class);
    } else if (is_shared(rest, in_class)) {
      next = rest[0];
      in_class = in_class ? rest[0] != ']' : rest[0] == '[';
    }
    if (next.empty()) {
      fail("{}: the pattern '{:.200}' is not supported from '{:.12}' on", source, expression, rest);
    }
    translated += next;
    std::size_t used = escape ? 2 : 1;
    if (escape && std::isalpha(static_cast<unsigned char>(rest[1])) != 0 &&
        next == rest.substr(0, 2) && rest.substr(2, 1) == "{") {
      // These braces belong to the escape, and are no count.
      used = std::min(rest.find('}'), rest.size() - 1) + 1;
      translated += rest.substr(2, used - 2);
    }
    rest.remove_prefix(used);
  }
  try {
    if (Regex regex(translated); !regex.needs_context()) return regex;
  } catch (const Error& error) {
    fail("{}: the pattern '{:.200}' is not valid: {}", source, expression, error.what());
  }
  fail("{}: the pattern '{:.200}' can match an empty text, which is not supported", source,
       expression);
}

}  // namespace shardgrad::detail
