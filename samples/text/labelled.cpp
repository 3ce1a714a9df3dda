#include "text/labelled.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <optional>

#include "job/refuse.h"
#include "text/files.h"
#include "text/unicode.h"

namespace samples {
namespace {

struct Row {
  std::size_t line;
  std::string label;
  std::string text;
};

/// A field without the quotes that a spreadsheet puts round it, if they are well formed.
std::string unquoted(std::string_view field) {
  if (field.size() < 2 || field.front() != '"' || field.back() != '"') return std::string(field);
  std::string inside;
  for (std::size_t i = 1; i + 1 < field.size(); ++i) {
    if (field[i] == '"' && (i + 2 == field.size() || field[++i] != '"')) return std::string(field);
    inside += field[i];
  }
  return std::string(trimmed(inside));
}

/// The value of "1", "+1", "01" or "1.0".
std::optional<std::int64_t> whole_number(std::string_view label) {
  if (label.starts_with('+')) label.remove_prefix(1);
  std::int64_t value = 0;
  const auto [end, error] = std::from_chars(label.data(), label.data() + label.size(), value);
  const std::string_view rest(end, label.data() + label.size());
  const bool zeros = (rest.starts_with('.') || rest.starts_with(',')) &&
                     rest.find_first_not_of('0', 1) == std::string_view::npos;
  if (error != std::errc() || !(rest.empty() || zeros)) return std::nullopt;
  return value;
}

/// What two spellings of one word share.
std::string gist(const std::string& field) {
  std::string folded = compatible(field, Case::Fold);
  if (folded.ends_with('.') || folded.ends_with(':')) folded.pop_back();
  return folded;
}

/// A line's fields, less the empty ones at its end.
std::vector<std::string> fields_of(std::string_view line) {
  std::vector<std::string> fields;
  for (std::size_t begin = 0; begin <= line.size();) {
    const std::size_t end = std::min(line.find('\t', begin), line.size());
    fields.push_back(unquoted(trimmed(line.substr(begin, end - begin))));
    begin = end + 1;
  }
  while (!fields.empty() && fields.back().empty()) fields.pop_back();
  return fields;
}

/// Which fields hold what.
struct Columns {
  std::size_t label = 0;
  std::size_t text = 1;
  std::size_t count = 2;
};

/// The columns that a line names, if it is a header.
std::optional<Columns> columns_named(const std::vector<std::string>& fields) {
  const auto find = [&](std::initializer_list<std::string_view> headings) {
    std::size_t i = 0;
    while (i < fields.size() &&
           std::count(headings.begin(), headings.end(), gist(fields[i])) == 0) {
      ++i;
    }
    return i;
  };
  const std::size_t label = find({"label", "labels", "class", "category", "target", "sentiment"});
  const std::size_t text = find({"text", "sentence", "review", "message", "content", "comment"});
  if (label < fields.size() && text < fields.size()) return Columns{label, text, fields.size()};
  if (fields.size() != 2 || whole_number(fields[0]) || !(label == 0 || text == 1)) {
    return std::nullopt;
  }
  return Columns{};
}

std::vector<Row> read_rows(const std::filesystem::path& path) {
  const std::string content = read_text(path);
  std::vector<Row> rows;
  std::vector<std::string> header;
  Columns columns;
  std::size_t number = 0;
  for (std::string_view rest = content; !rest.empty();) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(line.size() + 1);
    ++number;
    std::vector<std::string> fields = fields_of(line);
    if (fields.empty() || fields == header) continue;  // Joined files repeat their header.
    if (const auto named = rows.empty() && header.empty() ? columns_named(fields) : std::nullopt) {
      columns = *named;
      header = std::move(fields);
      continue;
    }
    const auto stop = [&](std::string_view cause) {
      refuse("{}, line {}: {}; each line must be a label, a tab and a text", path.string(), number,
             cause);
    };
    if (line.find('\t') == std::string_view::npos) {
      stop(fmt::format("there is no tab in '{:.40}'", line));
    }
    if (fields.size() > columns.count) {
      stop(fmt::format("there are {} columns, not {}", fields.size(), columns.count));
    }
    fields.resize(columns.count);
    Row row{number, compatible(fields[columns.label], Case::Keep), std::move(fields[columns.text])};
    if (row.label.empty()) stop("the label is missing");
    if (row.text.empty()) stop("the text is missing");
    if (const auto value = whole_number(row.label)) row.label = std::to_string(*value);
    rows.push_back(std::move(row));
  }
  const auto like_first = [&](const Row& row) { return row.label == rows[0].label; };
  if (header.empty() && rows.size() > 2 && !whole_number(rows[0].label) &&
      std::count_if(rows.begin(), rows.end(), like_first) == 1) {
    refuse(
        "{}, line {}: the label '{:.40}' is on no other line; if this is a header, call the "
        "columns 'label' and 'text'",
        path.string(), rows[0].line, rows[0].label);
  }
  return rows;
}

/// Refuses labels that look like slips, which would each become a class.
void check_labels(const std::vector<Row>& rows, const std::string& name) {
  std::map<std::string, const Row*> spellings;
  for (const Row& row : rows) {
    const Row& first = *spellings.emplace(gist(row.label), &row).first->second;
    const bool mixed =
        whole_number(row.label).has_value() != whole_number(rows[0].label).has_value();
    if (mixed || first.label != row.label) {
      const Row& other = mixed ? rows[0] : first;
      refuse(
          "{}, line {}: the label '{:.40}' is not written like '{:.40}' of line {}; use whole "
          "numbers throughout, or one spelling of each word",
          name, row.line, row.label, other.label, other.line);
    }
  }
}

}  // namespace

LabelledTexts read_labelled(const std::filesystem::path& path) {
  std::vector<Row> rows = read_rows(path);
  if (rows.empty()) refuse("{} has no lines of a label, a tab and a text", path.string());
  check_labels(rows, path.string());

  const auto key = [](const Row& row) { return std::pair(whole_number(row.label), row.label); };
  std::map<decltype(key(rows[0])), std::int64_t> places;
  for (const Row& row : rows) places[key(row)] = 0;
  LabelledTexts data;
  for (auto& [label, place] : places) {
    place = static_cast<std::int64_t>(data.classes.size());
    data.classes.push_back(label.second);
  }
  for (Row& row : rows) {
    data.labels.push_back(places[key(row)]);
    data.texts.push_back(std::move(row.text));
  }
  return data;
}

}  // namespace samples
