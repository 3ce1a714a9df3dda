#include "text/labelled.h"

#include <algorithm>
#include <map>
#include <set>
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

/// Refuses a column of ids, scores or texts.
void check_repeats(const std::vector<LabelledRow>& rows, const Classes& classes,
                   const std::string& file) {
  const auto is_alone = [&](const LabelledRow& row) { return classes.at(row.label).size == 1; };
  const auto alone = std::count_if(rows.begin(), rows.end(), is_alone);
  if (rows.size() < 5 || 2 * alone <= std::ssize(rows)) return;
  refuse(
      "{} seems to have no labels: {} of its {} rows have one that no other row has, such as "
      "'{:.40}', as if these were ids or texts; put the column of classes first or call it 'label' "
      "in a header, {}",
      file, alone, rows.size(), std::find_if(rows.begin(), rows.end(), is_alone)->label,
      kUnlessTrusted);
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

/// Refuses a first row that may be a header with unknown names.
void check_first_row(const std::vector<LabelledRow>& rows, const Classes& classes,
                     const std::string& file) {
  if (rows.size() < 3 || whole_number(rows[0].label) || classes.at(rows[0].label).size > 1) return;
  refuse(
      "{}, line {}: the label '{:.40}' is on no other line; if this is a header, call the columns "
      "'label' and 'text', {}",
      file, rows[0].line, rows[0].label, kUnlessTrusted);
}

/// Refuses a spreadsheet's row of totals.
void check_last_row(const LabelledRow& row, const Classes& classes, const std::string& file) {
  if (gist(row.text) == "total" ||
      (gist(row.label) == "total" && classes.at(row.label).size == 1)) {
    refuse("{}, line {}: this seems to be a row of totals; remove it, {}", file, row.line,
           kUnlessTrusted);
  }
}

/// Whether only a program that had no value would write this.
bool is_error_value(const std::string& label) {
  static const std::set<std::string> values{"nan",    "<na>",    "\\n",   "#n/a",  "#div/0!",
                                            "#name?", "#value!", "#ref!", "#num!", "#null!"};
  return values.contains(gist(label));
}

/// Whether this often marks a missing label, though it can be a class. A negative number does,
/// unless it is on a scale of several, and so does a huge one.
bool may_mark_missing(const std::string& label, const Classes& classes) {
  if (const auto value = whole_number(label)) {
    const auto is_class = [&](std::int64_t n) {
      return n < 0 && classes.contains(std::to_string(n));
    };
    if (*value >= 99) {  // such as 99 or 999, far above the others
      return std::all_of(classes.begin(), classes.end(), [&](const auto& other) {
        return other.first == label || whole_number(other.first) < *value / 4;
      });
    }
    return *value < 0 && !is_class(*value + 1) && (*value == INT64_MIN || !is_class(*value - 1));
  }
  static const std::set<std::string> marks{
      "na", "n/a", "n.a", "null", "none", "nil", "undefined", "unknown",   "missing",
      "",   "?",   "??",  "???",  "-",    "--",  "tbd",       "unlabeled", "unlabelled"};
  return marks.contains(gist(label));
}

/// Refuses a mark for a missing label that is at most a quarter as frequent as the median class.
void check_missing(const Classes& classes, const std::string& file) {
  std::vector<std::size_t> sizes;
  for (const auto& [label, members] : classes) {
    if (!may_mark_missing(label, classes)) sizes.push_back(members.size);
  }
  std::sort(sizes.begin(), sizes.end());
  // A classifier needs two classes, so -1 beside 1 is one of them, however rare.
  const std::size_t median = sizes.size() < 2 ? 0 : sizes[(sizes.size() - 1) / 2];
  for (const auto& [label, members] : classes) {
    if (is_error_value(label) || (4 * members.size <= median && may_mark_missing(label, classes))) {
      refuse(
          "{}, line {}: '{}', which is on {} row{}, seems to mark a missing label; label or remove "
          "such rows, {}",
          file, members.first_line, label, members.size, members.size == 1 ? "" : "s",
          kUnlessTrusted);
    }
  }
}

/// Refuses a label that is on one row, beside classes that are all large.
void check_strays(const Classes& classes, const std::string& file) {
  const auto is_large = [](const auto& entry) { return entry.second.size >= 20; };
  const auto is_stray = [](const auto& entry) { return entry.second.size == 1; };
  const auto large = std::count_if(classes.begin(), classes.end(), is_large);
  const auto strays = std::count_if(classes.begin(), classes.end(), is_stray);
  if (large < 2 || strays == 0 || large + strays < std::ssize(classes)) return;
  const auto& [label, members] = *std::find_if(classes.begin(), classes.end(), is_stray);
  refuse("{}, line {}: the label '{:.40}' is on no other row, as if by a slip; mend that row, {}",
         file, members.first_line, label, kUnlessTrusted);
}

/// Refuses many fractions, which are scores to be fitted.
void check_scores(const Classes& classes, const std::string& file) {
  const auto is_fraction = [](const auto& entry) {
    return !whole_number(entry.first) &&
           entry.first.find_first_not_of("+-0123456789.,") == std::string::npos;
  };
  const auto fractions = std::count_if(classes.begin(), classes.end(), is_fraction);
  if (fractions <= 10) return;
  refuse("{} has {} different fractions as labels, like scores; sort them into classes, {}", file,
         fractions, kUnlessTrusted);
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
  auto [rows, named_columns] = read_label_file(path);
  if (rows.empty()) refuse("{} has no lines of a label and a text", path.string());
  Classes classes;
  for (const LabelledRow& row : rows) {
    ++classes.try_emplace(row.label, Class{row.line}).first->second.size;
  }
  if (doubtful == Doubtful::Refuse) {
    check_repeats(rows, classes, path);
    check_texts(rows, path);
    check_missing(classes, path);
    check_last_row(rows.back(), classes, path);
    if (!named_columns) check_first_row(rows, classes, path);
    check_scores(classes, path);
    check_open_quotes(rows, classes, path);
  }
  check_spellings(rows, path);
  if (doubtful == Doubtful::Refuse) check_strays(classes, path);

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
