#pragma once

#include "shardgrad/nn/tokenizers/pipeline/pipeline.h"
#include "shardgrad/nn/tokenizers/text/json.h"

namespace shardgrad::detail {

/// The pipeline that the contents of a tokenizer.json describe. Errors name `file`.
///
/// With `split_special_tokens`, a special token in a text is encoded as ordinary text.
Pipeline read_description(const Json& root, const std::filesystem::path& file,
                          bool split_special_tokens);

/// The value of a key, which is null if it is absent.
const Json& field(const Json& object, const char* key);

/// The id that a file gives a token.
Token read_id(const Json& id, const std::string& token, const std::filesystem::path& file);

/// The pair of tokens in a line such as "t he".
Json read_merge(const std::string& line, const std::filesystem::path& file);

/// Which spans a Metaspace stage puts a space before: "always", "first" or "never".
std::string prepend_scheme(const Json& stage, const std::filesystem::path& file);

}  // namespace shardgrad::detail
