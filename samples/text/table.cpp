#include "text/table.h"

#include <csv.h>

#include <algorithm>
#include <new>
#include <optional>
#include <utility>

#include "text/unicode.h"

namespace samples {
namespace {

using Cells = std::vector<std::string>;

/// Removes the text up to the next `end`, and returns it with that.
std::string_view pop_through(std::string_view& text, char end) {
  const std::string_view part = text.substr(0, std::min(text.find(end), text.size() - 1) + 1);
  text.remove_prefix(part.size());
  return part;
}

/// libcsv's strict parser, a record at a time.
class Parser {
 public:
  explicit Parser(char separator) {
    csv_init(&parser_, CSV_STRICT | CSV_REPALL_NL);
    csv_set_delim(&parser_, separator);
    csv_set_blk_size(&parser_, 1 << 20);
  }
  ~Parser() { csv_free(&parser_); }
  Parser(const Parser&) = delete;
  Parser& operator=(const Parser&) = delete;

  /// Removes the first record from the text. Gives nothing if its quotes are not well formed.
  std::optional<Cells> pop_record(std::string_view& text) {
    Record record;
    while (!record.whole && !text.empty() && csv_error(&parser_) == CSV_SUCCESS) {
      const std::string_view line = pop_through(text, '\n');
      csv_parse(&parser_, line.data(), line.size(), add_cell, end_record, &record);
    }
    if (csv_error(&parser_) == CSV_ENOMEM) throw std::bad_alloc();
    csv_fini(&parser_, nullptr, nullptr, nullptr);
    return record.whole ? std::optional(std::move(record.cells)) : std::nullopt;
  }

 private:
  struct Record {
    Cells cells;
    bool whole = false;
  };

  static void add_cell(void* bytes, std::size_t size, void* record) {
    static_cast<Record*>(record)->cells.emplace_back(static_cast<char*>(bytes), size);
  }
  static void end_record(int /*line_end*/, void* record) {
    static_cast<Record*>(record)->whole = true;
  }

  csv_parser parser_{};
};

/// Programs write TSV without quoting, so two stray quotes can seem to enclose several rows.
bool holds_rows(const std::string& cell) {
  return cell.find('\t') != std::string::npos && cell.find('\n') != std::string::npos;
}

/// The cells of a line with a stray quote, where no quote can hide a separator.
Cells split_line(std::string_view line, char separator, Parser& parser) {
  Cells cells;
  while (!line.empty()) {
    std::string_view part = pop_through(line, separator);
    part.remove_suffix(1);
    part = trimmed(part);
    const std::string alone = std::string(part) + '\n';
    std::string_view rest = alone;
    const std::optional<Cells> unquoted = parser.pop_record(rest);
    cells.emplace_back(unquoted && !unquoted->empty() ? unquoted->front() : part);
  }
  return cells;
}

}  // namespace

std::vector<TableRow> split_table(std::string_view text, char separator, std::size_t most) {
  Parser parser(separator);
  std::vector<TableRow> rows;
  for (std::size_t line = 1; !text.empty() && rows.size() < most;) {
    std::string_view rest = text;
    std::optional<Cells> cells = parser.pop_record(rest);
    if (!cells || (separator == '\t' && std::any_of(cells->begin(), cells->end(), holds_rows))) {
      rest = text;
      cells = split_line(pop_through(rest, '\n'), separator, parser);
    }
    for (std::string& cell : *cells) cell = std::string(trimmed(cell));
    const std::size_t width = cells->size();
    while (!cells->empty() && cells->back().empty()) cells->pop_back();
    if (!cells->empty()) rows.push_back({line, std::move(*cells), width});
    line += std::count(text.data(), rest.data(), '\n');
    text = rest;
  }
  return rows;
}

}  // namespace samples
