#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace samples {

/// Texts, each of one class.
struct LabelledTexts {
  std::vector<std::string> classes;  ///< Sorted by number or, for words, by bytes.
  std::vector<std::string> texts;
  std::vector<std::int64_t> labels;  ///< For each text, its place in `classes`.
};

/// Reads lines of a label, a tab and a text. Labels are all whole numbers or all words.
///
/// Blank lines, spaces round a field and a spreadsheet's quotes are dropped. A header row may name
/// the two among other columns. Whatever could be read in two ways is refused, with its line.
LabelledTexts read_labelled(const std::filesystem::path& path);

}  // namespace samples
