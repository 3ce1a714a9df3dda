#pragma once

#include "shardgrad/nn/tokenizers/encoding/stage.h"
#include "shardgrad/nn/tokenizers/text/regex.h"

namespace shardgrad::detail {

/// What becomes of the matches at which a span is cut.
enum class Matches : std::uint8_t {
  Isolated,            ///< Each is a span.
  Contiguous,          ///< Each run of them is a span.
  Removed,             ///< They are dropped.
  Only,                ///< Each is a span, and all else is dropped.
  MergedWithPrevious,  ///< Each ends a span.
  MergedWithNext       ///< Each starts a span.
};

/// Cuts spans into smaller ones.
StageMaker split(const Regex& pattern, Matches matches);

}  // namespace shardgrad::detail
