#include "text/labelled.h"

#include <algorithm>
#include <map>
#include <sstream>

#include "job/refuse.h"
#include "text/label_file.h"

namespace samples {
namespace {

constexpr const char* kUnlessTrusted = "or give --trust-labels if every label is a class";

/// The rows that have one label.
struct Class {
  std::size_t first_line = 0;
  std::size_t size = 0;
  std::int64_t place = 0;
};
using Classes = std::map<std::string, Class>;

/// Refuses labels that no other row has, where they are a column of ids, scores or texts, or a
/// header with unknown names.
void check_repeats(const LabelFile& table, const Classes& classes, const std::string& file) {
  const std::vector<LabelledRow>& rows = table.rows;
  const auto is_alone = [&](const LabelledRow& row) { return classes.at(row.label).size == 1; };
  const auto alone = std::count_if(rows.begin(), rows.end(), is_alone);
  const bool most = rows.size() >= 5 && 2 * alone > std::ssize(rows);
  const bool header =
      !table.named_columns && rows.size() >= 3 && is_alone(rows[0]) && !whole_number(rows[0].label);
  if (!most && !header) return;
  const LabelledRow& first = *std::find_if(rows.begin(), rows.end(), is_alone);
  refuse(
      "{}, line {}: the label '{:.40}' is on no other line (rows with such a label: {} of {}), "
      "as ids or a header would; call the columns 'label' and 'text' in a header, {}",
      file, first.line, first.label, alone, rows.size(), kUnlessTrusted);
}

/// Refuses texts that are ids or file names: single words of ASCII, most of them with a digit.
void check_texts(const std::vector<LabelledRow>& rows, const std::string& file) {
  const auto is_word = [](const LabelledRow& row) {
    return std::all_of(row.text.begin(), row.text.end(),
                       [](char c) { return c > ' ' && c <= '~'; });
  };
  const auto has_digit = [](const LabelledRow& row) {
    return row.text.find_first_of("0123456789") != std::string::npos;
  };
  if (rows.size() < 5 || !std::all_of(rows.begin(), rows.end(), is_word) ||
      2 * std::count_if(rows.begin(), rows.end(), has_digit) <= std::ssize(rows)) {
    return;
  }
  refuse(
      "{} seems to have no texts, only ids such as '{:.40}'; add a column called 'text', or give "
      "--trust-labels if these are the texts",
      file, rows[0].text);
}

/// Refuses a text with lines that are rows themselves, as follow a quote that was not closed.
void check_open_quotes(const std::vector<LabelledRow>& rows, const Classes& classes,
                       const std::string& file) {
  constexpr const char* kSeparators = ",;|";
  for (const LabelledRow& row : rows) {
    std::istringstream lines(row.text);
    int inner = 0;
    int like_rows = 0;
    std::string line;
    for (std::getline(lines, line); std::getline(lines, line); ++inner) {
      const std::size_t first = line.find_first_of(kSeparators);
      if (first == std::string::npos) continue;
      const bool labelled = classes.contains(line.substr(0, first)) ||
                            classes.contains(line.substr(line.find_last_of(kSeparators) + 1));
      like_rows += labelled ? 1 : 0;
    }
    if (2 * like_rows <= inner) continue;
    refuse("{}, line {}: this text takes in {} more lines that look like rows; close its quote, {}",
           file, row.line, inner, kUnlessTrusted);
  }
}

/// Refuses labels that look like slips, which would each become a class.
void check_spellings(const std::vector<LabelledRow>& rows, const std::string& file) {
  std::map<std::string, const LabelledRow*> spellings;
  for (const LabelledRow& row : rows) {
    const LabelledRow& first = *spellings.emplace(gist(row.label), &row).first->second;
    const bool mixed =
        whole_number(row.label).has_value() != whole_number(rows[0].label).has_value();
    if (mixed || first.label != row.label) {
      const LabelledRow& other = mixed ? rows[0] : first;
      refuse(
          "{}, line {}: the label '{:.40}' is not written like '{:.40}' of line {}; use whole "
          "numbers throughout, or one spelling of each word",
          file, row.line, row.label, other.label, other.line);
    }
  }
}

}  // namespace

LabelledTexts read_labelled(const std::filesystem::path& path, Doubtful doubtful) {
  LabelFile table = read_label_file(path);
  std::vector<LabelledRow>& rows = table.rows;
  if (rows.empty()) refuse("{} has no lines of a label and a text", path.string());
  Classes classes;
  for (const LabelledRow& row : rows) {
    ++classes.try_emplace(row.label, Class{row.line}).first->second.size;
  }
  if (doubtful == Doubtful::Refuse) {
    check_repeats(table, classes, path);
    check_texts(rows, path);
    check_open_quotes(rows, classes, path);
  }
  check_spellings(rows, path);

  LabelledTexts data;
  for (const auto& [label, members] : classes) data.classes.push_back(label);
  std::stable_sort(data.classes.begin(), data.classes.end(),
                   [](const auto& a, const auto& b) { return whole_number(a) < whole_number(b); });
  for (std::int64_t i = 0; i < std::ssize(data.classes); ++i) classes[data.classes[i]].place = i;
  for (LabelledRow& row : rows) {
    data.labels.push_back(classes[row.label].place);
    data.texts.push_back(std::move(row.text));
  }
  return data;
}

}  // namespace samples
