#pragma once

#include <array>

#include "shardgrad/nn/tokenizers/encoding/stage.h"
#include "shardgrad/nn/tokenizers/pipeline/vocabulary.h"

/// A byte-level vocabulary spells each byte as one visible character.
namespace shardgrad::detail {

/// A visible Latin-1 character is itself, and the other bytes are numbered from U+0100.
const std::array<std::string, 256>& byte_spellings();

/// The bytes that a token spells, or none if it has any other character.
std::optional<std::string> spelled_bytes(std::string_view token);

/// Rewrites a span in those characters.
StageMaker spell_bytes();

/// A whole chain, for a vocabulary that has every byte and no merges.
StageMaker token_per_byte(const Vocabulary& vocabulary);

}  // namespace shardgrad::detail
