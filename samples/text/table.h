#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace samples {

/// A row of a table.
struct TableRow {
  std::size_t line = 0;            ///< Where it starts, counted from 1.
  std::vector<std::string> cells;  ///< Without quotes, spaces round them, or empty ones at the end.
  std::size_t width = 0;           ///< How many cells it has with those.
};

/// The first `most` rows that are not empty, of a CSV or TSV text as `read_text` gives it.
///
/// A cell in well-formed quotes may hold separators and line ends. Any other quote is text.
std::vector<TableRow> split_table(std::string_view text, char separator,
                                  std::size_t most = SIZE_MAX);

}  // namespace samples
