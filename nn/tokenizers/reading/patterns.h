#pragma once

#include "shardgrad/nn/tokenizers/text/regex.h"

namespace shardgrad::detail {

/// Compiles an expression of tokenizer.json, which is in Oniguruma's syntax. It refuses what PCRE2
/// would read otherwise, and what cannot be matched in a text that comes in parts. Errors name
/// `source`.
Regex read_pattern(std::string_view expression, const std::string& source);

}  // namespace shardgrad::detail
