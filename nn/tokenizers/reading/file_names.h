#pragma once

#include <array>

namespace shardgrad::detail {

/// The name of every file that `Tokenizer::files` can hold.
inline constexpr std::array kTokenizerFiles{"tokenizer.json",
                                            "tokenizer_config.json",
                                            "special_tokens_map.json",
                                            "added_tokens.json",
                                            "vocab.json",
                                            "merges.txt",
                                            "vocab.txt",
                                            "chat_template.jinja"};

}  // namespace shardgrad::detail
