#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace samples {

/// A text and its label, neither of them empty.
struct LabelledRow {
  std::size_t line = 0;
  std::string label;  ///< In Unicode's form NFKC, or a whole number in its plainest spelling.
  std::string text;
};

/// What a file of labelled texts says, before its labels are taken for classes.
struct LabelFile {
  std::vector<LabelledRow> rows;
  bool named_columns = false;  ///< Whether a header or keys said which cell is which.
};

/// Reads JSON lines, or a table whose separator is a tab, a comma, a semicolon or a bar.
///
/// A header may name the label and the text among other columns, and have a title above it. With no
/// header, a row is a label and then a text. A row that is anything else is refused, with its line.
LabelFile read_label_file(const std::filesystem::path& path);

/// The value of "1", "+1", "01" or "1.0".
std::optional<std::int64_t> whole_number(std::string_view label);

/// What two spellings of one word share.
std::string gist(const std::string& word);

}  // namespace samples
