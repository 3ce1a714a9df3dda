#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {

using Json = nlohmann::json;

/// The object in a text. A failure names the `source`, such as a file, and the cause.
Json parse_json(std::string_view text, const std::string& source);

/// The object in a JSON file. A failure names the file, the line and the cause.
Json read_json(const std::filesystem::path& path);

/// The value of `key` in an object of `file`, or `fallback` if it is absent or null.
template <class T>
T setting(const Json& object, const char* key, T fallback, const std::filesystem::path& file) {
  const auto found = object.find(key);
  if (found == object.end() || found->is_null()) return fallback;
  const Json example = fallback;
  const bool fits = example.is_number_float()     ? found->is_number()
                    : example.is_number_integer() ? found->is_number_integer()
                                                  : found->type() == example.type();
  if (!fits) {
    fail("{}: {} is {:.60}, where a value such as {} belongs", file.string(), key, found->dump(),
         example.dump());
  }
  return found->template get<T>();
}

/// Refuses an object of `file` in which `key` is present and is not the one value that is
/// supported.
void require_setting(const Json& object, const char* key, const Json& supported,
                     const std::filesystem::path& file);

}  // namespace shardgrad::detail
