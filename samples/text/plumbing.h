#pragma once

#include <shardgrad/nn/tokenizers/text/files.h>
#include <shardgrad/nn/tokenizers/text/json.h>
#include <shardgrad/nn/tokenizers/text/unicode.h>

#include "job/refuse.h"

// The samples read text and JSON with the code that reads a model's folder. It is not installed: an
// application has its own.

namespace samples {

using shardgrad::detail::Case;
using shardgrad::detail::compatible;
using shardgrad::detail::Foreign;
using shardgrad::detail::is_space;
using shardgrad::detail::Json;
using shardgrad::detail::parse_json;
using shardgrad::detail::pop_code_point;
using shardgrad::detail::read_bytes;
using shardgrad::detail::read_json;
using shardgrad::detail::read_text;
using shardgrad::detail::trimmed;
using shardgrad::detail::utf8_prefix;

}  // namespace samples
