#pragma once

#include <string>
#include <vector>

namespace shardgrad::detail {

/// The name of every file that `Tokenizer::files` can hold, and of their one subfolder. Those that
/// hold a vocabulary come first. The last three are only passed on, for other programs.
inline std::vector<std::string> tokenizer_file_names() {
  return {"tokenizer.json",
          "vocab.json",
          "vocab.txt",
          "merges.txt",
          "tokenizer_config.json",
          "special_tokens_map.json",
          "added_tokens.json",
          "chat_template.jinja",
          "additional_chat_templates",
          "tokenizer.model"};
}

}  // namespace shardgrad::detail
