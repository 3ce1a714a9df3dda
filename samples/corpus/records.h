#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace samples {

/// A part of an example.
struct Segment {
  std::string text;
  bool train;
};

/// A line of JSON: a `text`, or an example.
struct Record {
  std::int64_t line = 0;
  std::string text;
  /// An example's. They alternate, from one that is not trained on and may be empty.
  std::vector<Segment> segments{};
};

/// Whether a file's extension, or else the first line of its `opening`, shows it to be JSON lines.
bool is_json_lines(const std::filesystem::path& path, std::string_view opening);

/// The `prompt` of a line of JSON. Errors name the `place`.
std::string prompt_in(std::string_view line, const std::string& place);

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
  std::optional<bool> examples_;  // Whether the first record is an example.
};

}  // namespace samples
