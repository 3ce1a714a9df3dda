#include "shardgrad/nn/tokenizers/text/json.h"

#include <algorithm>

#include "shardgrad/nn/tokenizers/text_file.h"

namespace shardgrad::detail {
namespace {

/// Copying and printing a value recurse, and must not run out of stack.
constexpr int kMostDepth = 100;

bool is_deeper(const Json& json, int depth) {
  const auto is_too_deep = [&](const Json& part) { return is_deeper(part, depth - 1); };
  return json.is_structured() && (depth == 0 || std::any_of(json.begin(), json.end(), is_too_deep));
}

}  // namespace

Json parse_json(std::string_view text, const std::string& source) {
  Json json;
  try {
    json = Json::parse(text);
  } catch (const Json::exception& error) {
    const std::string_view cause = error.what();
    fail("{} is not valid JSON: {:.300}", source, cause.substr(cause.find("] ") + 2));
  }
  if (!json.is_object()) fail("{} does not hold a JSON object", source);
  if (is_deeper(json, kMostDepth)) fail("{} nests values over {} deep", source, kMostDepth);
  return json;
}

Json read_json(const std::filesystem::path& path) {
  return parse_json(models::read_text(path), path);
}

void require_setting(const Json& object, const char* key, const Json& supported,
                     const std::filesystem::path& file) {
  const auto found = object.find(key);
  if (found == object.end() || found->is_null() || *found == supported) return;
  fail("{}: {} is {:.60}, and only {} is supported", file.string(), key, found->dump(),
       supported.dump());
}

}  // namespace shardgrad::detail
