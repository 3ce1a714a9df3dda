#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "job/checksum.h"

// A tokenised corpus on disk: a header, the tokens, and a list of the examples among them. It is
// only a cache, in the host's byte order. One that does not check out is made again.

namespace samples {

/// A token's id, as it is stored. One that follows an example's prompt and is not trained on is
/// stored as its complement, which is negative.
using Token = std::int32_t;

/// An open file.
using File = std::shared_ptr<std::FILE>;

/// Opens a file as `fopen` does, and gives null if that fails.
File open_file(const std::filesystem::path& path, const char* mode);

/// An example, whose tokens follow those of the example before.
struct StoredExample {
  std::int64_t line, prompt_size, size;
};

/// What a token file starts with.
struct TokenHeader {
  std::uint64_t format = 1;
  std::uint64_t json_lines = 0;  ///< Whether the data was read as JSON lines.
  Checksum source;               ///< Of the data, and of all else that decides its tokens.
  Checksum content;              ///< Of all that follows the header.
  std::int64_t tokens = 0, examples = 0;
};

/// Fills a token file anew, and holds only the list of examples meanwhile.
class TokenWriter {
 public:
  /// `name` is what messages call the file.
  TokenWriter(File file, std::string name);

  /// Appends a stretch of running text.
  void add_text(std::span<const std::int64_t> ids);
  /// Appends an example, whose first `prompt_size` ids are its prompt.
  void add_example(std::span<const std::int64_t> ids, std::int64_t prompt_size, std::int64_t line);
  /// Makes the file whole.
  void finish(Checksum source, bool json_lines);

 private:
  void write(std::string_view bytes);
  void require(bool written) const;

  File file_;
  std::string name_;
  TokenHeader header_;
  std::vector<StoredExample> examples_;
};

/// A token file, mapped into memory, so that the ranks of a host share the pages that they use.
class TokenFile {
 public:
  /// Nothing if the file is null, or is no whole token file.
  static std::optional<TokenFile> map(const File& file);

  const TokenHeader& header() const { return header_; }
  std::span<const Token> tokens() const;
  /// None for running text.
  std::vector<StoredExample> examples() const;

  /// Whether the content fits its checksum. It reads the file, and leaves none of it resident.
  bool is_intact() const;
  /// Writes it over another file. Returns whether there was room.
  bool copy_to(const File& other) const;
  /// Puts a copy at `path`, which only this user can read. Throws if it cannot, and leaves no part.
  void keep_as(const std::filesystem::path& path) const;

 private:
  TokenFile(File file, const TokenHeader& header, std::shared_ptr<const char> bytes)
      : file_(std::move(file)), header_(header), bytes_(std::move(bytes)) {}

  File file_;
  TokenHeader header_;
  std::shared_ptr<const char> bytes_;
};

}  // namespace samples
