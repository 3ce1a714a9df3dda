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

constexpr std::array<std::string_view, 8> kKeys{"text",  "prompt", "completion", "segments",
                                                "train", "role",   "messages",   "conversations"};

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
      "{}: '{}' is of a conversation, which needs the model's chat template; convert the file to "
      "'segments', as \"Training on conversations\" in docs/recipes.md shows",
      place, key);
}

std::string string_at(const Fields& fields, const std::string& key, const std::string& place) {
  if (!fields.contains(key)) refuse("{}: there is no '{}'", place, key);
  const Json& value = *fields.at(key);
  if (value.is_array() && !value.empty() && value[0].is_object()) refuse_chat(key, place);
  if (!value.is_string()) refuse("{}: '{}' is {:.40}; give a string", place, key, value.dump());
  return value.get<std::string>();
}

Segment segment_of(const Json& item, const std::string& place) {
  if (!item.is_object()) {
    refuse(R"({}: it is {:.40}; give {{"text": "...", "train": true}})", place, item.dump());
  }
  const Fields fields = fields_of(item, place);
  std::string text = string_at(fields, "text", place);
  if (!fields.contains("train")) refuse("{}: there is no 'train'; give true or false", place);
  const Json& train = *fields.at("train");
  if (!train.is_boolean()) refuse("{}: 'train' is {:.40}; give true or false", place, train.dump());
  return {std::move(text), train.get<bool>()};
}

std::vector<Segment> segments_of(const Json& list, const std::string& place) {
  if (!list.is_array()) refuse("{}: 'segments' is {:.40}; give a list", place, list.dump());
  std::vector<Segment> segments{{"", false}};
  for (std::size_t i = 0; i < list.size(); ++i) {
    const Segment next = segment_of(list[i], fmt::format("{}, segment {}", place, i + 1));
    if (next.text.empty()) continue;
    if (next.train != segments.back().train) segments.push_back({"", next.train});
    segments.back().text += next.text;
  }
  if (segments.size() == 1) {
    refuse("{}: no segment has text to train on; mark one, or remove the line", place);
  }
  return segments;
}

/// Whether a line, which may be damaged or cut short, has a key that is wanted at this depth.
bool has_key(std::string_view line, int level, bool (*wanted)(const std::string&)) {
  bool found = false;
  const auto look = [&](int depth, Json::parse_event_t event, const Json& parsed) {
    if (depth == level && event == Json::parse_event_t::key) {
      found = found || wanted(known_key(parsed.get<std::string>()));
    }
    return depth <= level;
  };
  std::ignore = Json::parse(line, look, false);
  return found;
}

bool is_list_of_segments(std::string_view line) {
  return line.starts_with('[') &&
         has_key(line, 2, [](const std::string& key) { return key == "train"; });
}

Record record_of(const Fields& fields, std::int64_t line, const std::string& place) {
  const bool paired = fields.contains("prompt") && fields.contains("completion");
  // A transcript has both keys, and its segments are no conversation.
  const bool segmented =
      fields.contains("segments") &&
      (!fields.contains("text") || is_list_of_segments(fields.at("segments")->dump()));
  if (!paired && segmented) return {line, "", segments_of(*fields.at("segments"), place)};
  if (!paired && fields.contains("text")) return {line, string_at(fields, "text", place)};
  for (const char* key : {"messages", "conversations"}) {
    if (!paired && fields.contains(key)) refuse_chat(key, place);
  }
  if (!fields.contains("prompt") && !fields.contains("completion")) {
    refuse(
        "{}: there is neither 'text', nor 'segments', nor 'prompt' and 'completion'; rename the "
        "keys, or give "
        "--data-format text to train on the file as it is",
        place);
  }
  std::string prompt = string_at(fields, "prompt", place);
  std::string completion = string_at(fields, "completion", place);
  if (completion.empty()) {
    refuse("{}: the completion is empty; fill it in, or remove the line", place);
  }
  return {line, "", {{std::move(prompt), false}, {std::move(completion), true}}};
}

}  // namespace

bool is_json_lines(const std::filesystem::path& path, std::string_view opening) {
  const auto valid = [](std::string_view bytes) { return bytes.substr(0, utf8_prefix(bytes)); };
  const std::string extension = gist(std::string(valid(path.extension().native())));
  if (extension == ".jsonl" || extension == ".ndjson" || extension == ".json") return true;
  const std::string_view text = trimmed(valid(opening));
  const std::string_view line = text.substr(0, text.find('\n'));
  if (!line.starts_with('{')) return is_list_of_segments(line);
  return has_key(line, 1, [](const std::string& key) {
    return !key.empty() && key != "train" && key != "role";
  });
}

std::string prompt_in(std::string_view line, const std::string& place) {
  const Json object = parse_json(line, place);
  return string_at(fields_of(object, place), "prompt", place);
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
  const bool is_list = is_list_of_segments(line);
  if (line.starts_with('[') && !is_list &&
      has_key(line, 2, [](const std::string& key) { return key == "role"; })) {
    refuse_chat("role", place);
  }
  if ((line.starts_with('[') && !is_list) || line == "{") {
    refuse(
        "{}: a line must be one whole object, or a list of segments with 'train'; convert the "
        "file, as with `jq -c '{}'`, or give "
        "--data-format text to train on it as it is",
        place, line == "{" ? "." : ".[]");
  }
  const Json json = parse_any_json(line, place);
  if (!is_list && !json.is_object()) refuse("{} does not hold a JSON object", place);
  const Record record = is_list ? Record{line_, "", segments_of(json, place)}
                                : record_of(fields_of(json, place), line_, place);
  if (!examples_) examples_ = !record.segments.empty();
  if (*examples_ == record.segments.empty()) {
    constexpr std::array kKinds{"a 'text'", "a 'prompt' and a 'completion', or 'segments'"};
    refuse("{}: this line has {}, and those before it {}; give one kind in a file", place,
           kKinds[*examples_ ? 0 : 1], kKinds[*examples_ ? 1 : 0]);
  }
  take_(record);
}

}  // namespace samples
