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

/// What `read_labelled` does with labels that look like ids, or like anything but a class.
enum class Doubtful : std::uint8_t { Refuse, Trust };

/// Reads a file as `read_label_file` does, and makes a class of each label. The labels must be all
/// whole numbers, or all words with one spelling each.
LabelledTexts read_labelled(const std::filesystem::path& path,
                            Doubtful doubtful = Doubtful::Refuse);

}  // namespace samples
