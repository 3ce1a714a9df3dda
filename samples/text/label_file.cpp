#include "text/label_file.h"

#include <shardgrad/runtime/memory.h>
#include <algorithm>
#include <array>
#include <charconv>
#include <span>
#include <sstream>
#include <tuple>

#include "job/limits.h"
#include "job/refuse.h"
#include "text/json.h"
#include "text/table.h"
#include "text/unicode.h"

namespace samples {
namespace {

using Cells = std::vector<std::string>;
using Names = std::array<std::string_view, 6>;

constexpr Names kLabelNames{"label", "labels", "class", "category", "target", "sentiment"};
constexpr Names kTextNames{"text", "sentence", "review", "message", "content", "comment"};
constexpr std::size_t kMostTitleRows = 30;

/// The first cell that has the first of the names or, failing that, any of them.
std::optional<std::size_t> column_named(const Cells& cells, const Names& names) {
  std::optional<std::size_t> found;
  for (std::size_t i = 0; i < cells.size(); ++i) {
    if (cells[i].size() > 32) continue;  // Too long for a name, and slow to fold.
    const std::string name = gist(cells[i]);
    if (name == names[0]) return i;
    if (!found && std::count(names.begin(), names.end(), name) > 0) found = i;
  }
  return found;
}

LabelledRow labelled_row(const std::string& label, std::string text, std::size_t line,
                         const std::string& file) {
  LabelledRow row{line, compatible(label, Case::Keep), std::move(text)};
  if (row.label.empty() || row.text.empty()) {
    refuse("{}, line {}: the {} is missing; fill it in, or remove the row", file, line,
           row.label.empty() ? "label" : "text");
  }
  if (const auto value = whole_number(row.label)) row.label = std::to_string(*value);
  return row;
}

/// Which row of a table is its header, and which columns hold what.
struct Layout {
  const TableRow* header = nullptr;
  std::size_t label = 0, text = 1;
};

/// From the first row that names both columns. A tab in a cell shows a wrong separator.
std::optional<Layout> both_named(std::span<const TableRow> rows) {
  const auto has_tab = [](const std::string& cell) { return cell.find('\t') != std::string::npos; };
  for (const TableRow& row : rows) {
    const auto label = column_named(row.cells, kLabelNames);
    const auto text = label ? column_named(row.cells, kTextNames) : std::nullopt;
    if (label && text && std::none_of(row.cells.begin(), row.cells.end(), has_tab)) {
      return Layout{&row, *label, *text};
    }
  }
  return std::nullopt;
}

/// From a first row of two cells that names one, unless the other rows show it to be an example.
std::optional<Layout> one_named(std::span<const TableRow> rows) {
  const auto first = std::find_if(rows.begin(), rows.end(),
                                  [](const TableRow& row) { return row.cells.size() > 1; });
  if (first == rows.end() || first->cells.size() > 2) return std::nullopt;
  const auto of_its_class = [&](const TableRow& row) {
    return row.cells[0] == first->cells[0] && row.cells != first->cells;
  };
  if (whole_number(first->cells[0]) || std::any_of(first, rows.end(), of_its_class)) {
    return std::nullopt;
  }
  const auto label = column_named(first->cells, kLabelNames);
  const auto text = column_named(first->cells, kTextNames);
  if (label == 0 || text == 1) return Layout{&*first, 0, 1};
  if (label == 1 || text == 0) return Layout{&*first, 1, 0};
  return std::nullopt;
}

/// The separator that gives a header or, failing that, comes nearest to two cells in each row.
char separator_of(std::string_view content) {
  char best = '\t';
  int best_score = 0;
  for (const char separator : {'\t', ';', '|', ','}) {
    const std::vector<TableRow> rows = split_table(content, separator, 100);
    if (both_named(rows)) return separator;
    int score = 0;
    for (const auto& [line, cells, width] : rows) {
      if (cells.size() == 1 || cells[0].find('\t') != std::string::npos) continue;
      score += cells.size() == 2 ? 2 : 1;
    }
    if (score > best_score) std::tie(best, best_score) = std::pair(separator, score);
  }
  return best;
}

/// Refuses to take examples for a title, as when only the second of two joined files has a header.
void check_title(std::span<const TableRow> rows, const Layout& layout, const std::string& file) {
  const auto is_full = [&](const TableRow& row) {
    return row.cells.size() > std::max(layout.label, layout.text) &&
           !row.cells[layout.label].empty();
  };
  const auto is_example = [&](const TableRow& row) {
    return is_full(row) && std::count_if(rows.begin(), rows.end(), [&](const TableRow& other) {
                             return is_full(other) &&
                                    other.cells[layout.label] == row.cells[layout.label];
                           }) > 1;
  };
  const std::span<const TableRow> title(rows.data(), layout.header);
  if (title.size() > kMostTitleRows || std::any_of(title.begin(), title.end(), is_example)) {
    refuse("{}, line {}: this header has rows above it that are no title; move it to the top", file,
           layout.header->line);
  }
}

/// Refuses a row with too few cells or too many.
void check_width(const TableRow& row, const Layout& layout, char separator,
                 const std::string& file) {
  const std::string name = separator == '\t' ? "tab" : fmt::format("'{}'", separator);
  if (row.width == 1) {
    refuse(
        "{}, line {}: there is no {} in '{:.40}'; a row needs a label and a text, and a title "
        "needs "
        "a header below it",
        file, row.line, name, row.cells[0]);
  }
  const std::size_t columns = layout.header != nullptr ? layout.header->cells.size() : 2;
  // A comma in a text would push the rest of it into a column that is not read, and may be empty.
  const bool pushed = separator != '\t' && layout.header != nullptr &&
                      columns > std::max(layout.label, layout.text) + 1 &&
                      row.width > layout.header->width;
  if (pushed || row.cells.size() > columns) {
    refuse(
        "{}, line {}: there are {} columns, not {}; put a text that has a {} in quotes, or call "
        "two of the columns 'label' and 'text' in a header",
        file, row.line, pushed ? row.width : row.cells.size(), columns, name);
  }
}

LabelFile read_table(std::string_view content, const std::string& file) {
  const char separator = separator_of(content);
  std::vector<TableRow> rows = split_table(content, separator);
  const auto is_single = [](const TableRow& row) { return row.width == 1; };
  if (rows.size() > 1 && std::all_of(rows.begin(), rows.end(), is_single)) {
    refuse("{} has only one column; put a tab, ',', ';' or '|' between label and text", file);
  }
  std::optional<Layout> named = both_named(rows);
  if (!named) named = one_named(rows);
  if (named) check_title(rows, *named, file);
  const Layout layout = named.value_or(Layout{});

  LabelFile result{{}, named.has_value()};
  for (TableRow& row : rows) {
    // Joined files repeat their header.
    if (named && (row.line < layout.header->line || row.cells == layout.header->cells)) continue;
    check_width(row, layout, separator, file);
    row.cells.resize(std::max(layout.label, layout.text) + 1);
    result.rows.push_back(
        labelled_row(row.cells[layout.label], std::move(row.cells[layout.text]), row.line, file));
  }
  return result;
}

/// An object's value as a table would have it, under a key with this gist.
std::string cell_of(const Json& object, const std::string& key, const std::string& place) {
  for (const auto& item : object.items()) {
    const Json& value = item.value();
    if (gist(std::string(trimmed(item.key()))) != key || value.is_null()) continue;
    if (value.is_structured()) {
      refuse("{}: '{}' is an {}; give one string or number", place, item.key(), value.type_name());
    }
    return value.is_string() ? std::string(trimmed(value.get<std::string>())) : value.dump();
  }
  return "";
}

LabelFile read_json_lines(const std::string& content, const std::string& file) {
  LabelFile result{{}, true};
  std::string label_key, text_key;
  std::istringstream lines(content);
  std::size_t number = 0;
  for (std::string line; std::getline(lines, line);) {
    ++number;
    if (trimmed(line).empty()) continue;
    const std::string place = fmt::format("{}, line {}", file, number);
    const Json object = parse_json(trimmed(line), place);
    if (result.rows.empty()) {
      Cells keys;
      for (const auto& item : object.items()) keys.emplace_back(trimmed(item.key()));
      const auto label = column_named(keys, kLabelNames);
      const auto text = column_named(keys, kTextNames);
      if (!label || !text) refuse("{}: there is no key '{}'", place, label ? "text" : "label");
      label_key = gist(keys[*label]);
      text_key = gist(keys[*text]);
    }
    result.rows.push_back(labelled_row(cell_of(object, label_key, place),
                                       cell_of(object, text_key, place), number, file));
  }
  return result;
}

/// The first two characters that are not white space, after any comment lines or code fence.
std::string opening_of(std::string_view content) {
  while (content.starts_with('#') || content.starts_with("//") || content.starts_with("```")) {
    content.remove_prefix(content.find('\n') + 1);
  }
  std::string opening;
  for (std::size_t i = 0; i < content.size() && opening.size() < 2; ++i) {
    if (content[i] != ' ' && content[i] != '\t' && content[i] != '\n') opening += content[i];
  }
  return opening;
}

}  // namespace

LabelFile read_label_file(const std::filesystem::path& path) {
  std::string content;
  // A byte can become a token of four more.
  const auto most = shardgrad::memory_capacity(shardgrad::Device::cpu()) / 5;
  std::error_code unknown;
  const std::uintmax_t size = file_size(path, unknown);
  const auto add = [&](std::string_view piece) {
    if (std::max<std::uintmax_t>(content.size(), unknown ? 0 : size) > most) {
      refuse("{} has over {} MiB, the limit of a fifth of this host's memory; use a part of it",
             path.string(), most >> 20);
    }
    content += piece;
  };
  add("");
  shardgrad::models::read_text(path, add);
  const std::string opening = opening_of(content);
  if (opening == "[{") {
    refuse("{} is a JSON array; write one object on each line, as `jq -c '.[]'` does",
           path.string());
  }
  return opening == "{\"" ? read_json_lines(content, path) : read_table(content, path);
}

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

std::string gist(const std::string& word) {
  std::string folded = compatible(word, Case::Fold);
  if (folded.ends_with('.') || folded.ends_with(':')) folded.pop_back();
  return folded;
}

}  // namespace samples
