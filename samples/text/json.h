#pragma once

#include <shardgrad/nn/tokenizers/text_file.h>

#include <nlohmann/json.hpp>

#include "job/refuse.h"

namespace samples {

using Json = nlohmann::json;

/// The value in a text. A failure names the `source` and the cause.
inline Json parse_any_json(std::string_view text, const std::string& source) try {
  // Copying and printing a value recurse, and must not run out of stack.
  return Json::parse(text, [&](int depth, Json::parse_event_t /*event*/, const Json& /*part*/) {
    if (depth > 100) refuse("{} nests values over 100 deep", source);
    return true;
  });
} catch (const Json::exception& error) {
  const std::string_view cause = error.what();
  refuse("{} is not valid JSON: {:.300}", source, cause.substr(cause.find("] ") + 2));
}

/// The same for an object.
inline Json parse_json(std::string_view text, const std::string& source) {
  Json json = parse_any_json(text, source);
  if (!json.is_object()) refuse("{} does not hold a JSON object", source);
  return json;
}

inline Json read_json(const std::string& path) {
  return parse_json(shardgrad::models::read_text(path), path);
}

}  // namespace samples
