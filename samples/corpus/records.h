#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace samples {

/// A line of JSON: a `text`, or a `prompt` and its `completion`.
struct Record {
  std::int64_t line = 0;
  std::optional<std::string> prompt;
  std::string text;  ///< The completion, if there is a prompt.
};

/// Whether a file's extension, or else the first line of its `opening`, shows it to be JSON lines.
bool is_json_lines(const std::filesystem::path& path, std::string_view opening);

/// Splits the pieces of a file into records, which must all be of one kind.
class RecordReader {
 public:
  RecordReader(std::string file, std::function<void(const Record&)> take)
      : file_(std::move(file)), take_(std::move(take)) {}

  /// Takes the next piece that `read_text` gives. A bad line is refused, with its number.
  void feed(std::string_view piece);

 private:
  void read_line(std::string_view line);

  std::string file_;
  std::function<void(const Record&)> take_;
  std::string unfinished_;
  std::int64_t line_ = 0;
  std::optional<bool> prompted_;  // Whether the first record has a prompt.
};

}  // namespace samples
