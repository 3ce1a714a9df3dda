#include "corpus/records.h"

#include <algorithm>
#include <array>
#include <map>

#include "job/refuse.h"
#include "text/json.h"
#include "text/label_file.h"
#include "text/unicode.h"

namespace samples {
namespace {

using Fields = std::map<std::string, const Json*>;

constexpr std::array<std::string_view, 5> kKeys{"text", "prompt", "completion", "messages",
                                                "conversations"};

/// The one of `kKeys` that a key is a spelling of, or nothing.
std::string known_key(const std::string& key) {
  std::string name = key.size() > 32 ? "" : gist(std::string(trimmed(key)));
  return std::count(kKeys.begin(), kKeys.end(), name) > 0 ? name : "";
}

Fields fields_of(const Json& object, const std::string& place) {
  Fields fields;
  for (const auto& item : object.items()) {
    const std::string key = known_key(item.key());
    if (key.empty() || item.value().is_null()) continue;
    if (!fields.emplace(key, &item.value()).second) {
      refuse("{}: the key '{}' is there in two spellings; keep one", place, key);
    }
  }
  return fields;
}

[[noreturn]] void refuse_chat(const std::string& key, const std::string& place) {
  refuse(
      "{}: '{}' is a conversation, which needs the model's chat template; convert the file to "
      "'prompt' and 'completion', as \"Training on conversations\" in docs/recipes.md shows",
      place, key);
}

std::string string_at(const Fields& fields, const std::string& key, const std::string& place) {
  if (!fields.contains(key)) refuse("{}: there is no '{}'", place, key);
  const Json& value = *fields.at(key);
  if (value.is_array() && !value.empty() && value[0].is_object()) refuse_chat(key, place);
  if (!value.is_string()) refuse("{}: '{}' is {:.40}; give a string", place, key, value.dump());
  return value.get<std::string>();
}

Record record_of(const Fields& fields, std::int64_t line, const std::string& place) {
  const bool paired = fields.contains("prompt") && fields.contains("completion");
  if (!paired && fields.contains("text")) return {line, {}, string_at(fields, "text", place)};
  for (const char* key : {"messages", "conversations"}) {
    if (!paired && fields.contains(key)) refuse_chat(key, place);
  }
  if (fields.empty()) {
    refuse(
        "{}: there is neither 'text', nor 'prompt' and 'completion'; rename the keys, or give "
        "--data-format text to train on the file as it is",
        place);
  }
  std::string prompt = string_at(fields, "prompt", place);
  std::string completion = string_at(fields, "completion", place);
  if (completion.empty()) {
    refuse("{}: the completion is empty; fill it in, or remove the line", place);
  }
  return {line, std::move(prompt), std::move(completion)};
}

}  // namespace

bool is_json_lines(const std::filesystem::path& path, std::string_view opening) {
  const auto valid = [](std::string_view bytes) { return bytes.substr(0, utf8_prefix(bytes)); };
  const std::string extension = gist(std::string(valid(path.extension().native())));
  if (extension == ".jsonl" || extension == ".ndjson" || extension == ".json") return true;
  const std::string_view text = trimmed(valid(opening));
  if (!text.starts_with('{')) return false;
  // The keys are seen as they are parsed, so the line may be damaged, or longer than the opening.
  bool found = false;
  const auto look = [&](int depth, Json::parse_event_t event, const Json& parsed) {
    if (depth == 1 && event == Json::parse_event_t::key) {
      found = found || !known_key(parsed.get<std::string>()).empty();
    }
    return true;
  };
  std::ignore = Json::parse(text.substr(0, text.find('\n')), look, false);
  return found;
}

void RecordReader::feed(std::string_view piece) {
  for (std::size_t end = 0; (end = piece.find('\n')) != std::string_view::npos;) {
    unfinished_ += piece.substr(0, end);
    piece.remove_prefix(end + 1);
    ++line_;
    read_line(unfinished_);
    unfinished_.clear();
  }
  unfinished_ += piece;
}

void RecordReader::read_line(std::string_view line) {
  const std::string place = fmt::format("{}, line {}", file_, line_);
  if (utf8_prefix(line) < line.size()) refuse("{}: this is not UTF-8, as JSON must be", place);
  line = trimmed(line);
  if (line.empty()) return;
  if (line.starts_with('[') || line == "{") {
    refuse(
        "{}: a line must be one whole object; convert the file, as with `jq -c '{}'`, or give "
        "--data-format text to train on it as it is",
        place, line == "{" ? "." : ".[]");
  }
  const Json object = parse_json(line, place);
  const Record record = record_of(fields_of(object, place), line_, place);
  if (!prompted_) prompted_ = record.prompt.has_value();
  if (*prompted_ != record.prompt.has_value()) {
    refuse("{}: this line has {}, and those before it {}; give one kind in a file", place,
           *prompted_ ? "a 'text'" : "a 'prompt' and a 'completion'",
           *prompted_ ? "a 'prompt' and a 'completion'" : "a 'text'");
  }
  take_(record);
}

}  // namespace samples
