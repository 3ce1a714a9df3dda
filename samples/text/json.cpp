#include "text/json.h"

#include "text/files.h"

namespace samples {

Json read_json(const std::filesystem::path& path) {
  Json json;
  try {
    json = Json::parse(read_text(path));
  } catch (const Json::exception& error) {
    const std::string_view cause = error.what();
    refuse("{} is not valid JSON: {:.300}", path.string(), cause.substr(cause.find("] ") + 2));
  }
  if (!json.is_object()) refuse("{} does not hold a JSON object", path.string());
  return json;
}

void require_setting(const Json& object, const char* key, const Json& supported,
                     const std::filesystem::path& file) {
  const auto found = object.find(key);
  if (found == object.end() || found->is_null() || *found == supported) return;
  refuse("{}: {} is {:.60}, and only {} is supported", file.string(), key, found->dump(),
         supported.dump());
}

}  // namespace samples
