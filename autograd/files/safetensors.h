#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

// The text of the safetensors format, apart from any I/O. A file is the length of a JSON header in
// 8 little-endian bytes, that header, and the tensors' bytes with no gaps.

namespace shardgrad::detail::safetensors {

/// The format's limit on the length of a header.
constexpr std::uint64_t kMaxHeaderBytes = 100'000'000;

/// How much of a file `header_length` wants to see.
constexpr std::size_t kOpeningBytes = 64;

/// One tensor of a file. Its bytes count from the end of the header.
struct Entry {
  std::string dtype;
  std::vector<std::int64_t> shape;
  std::uint64_t begin = 0;
  std::uint64_t end = 0;

  friend bool operator==(const Entry&, const Entry&) = default;
};

struct Header {
  std::map<std::string, Entry> tensors;
  std::map<std::string, std::string> metadata;

  friend bool operator==(const Header&, const Header&) = default;
};

/// The length of the header of a file that begins with `opening`. Throws, saying what the file is
/// instead if it can tell.
std::uint64_t header_length(std::string_view opening, std::uint64_t file_bytes);

/// Throws unless the header's tensors cover exactly the `data_bytes` that follow it.
Header parse_header(std::string_view json, std::uint64_t data_bytes);

/// All that comes before the data, padded so that the data is aligned.
std::string format_header(const Header& header);

/// What ties the files of a split checkpoint together.
struct Index {
  /// For each tensor, the name of its file.
  std::map<std::string, std::string> files;
  /// For each file, the digest of its header. Only our own indexes have them.
  std::map<std::string, std::string> digests;
};

/// Throws unless every file is a plain name, and so lies beside the index.
Index parse_index(std::string_view json);

std::string format_index(const Index& index, std::uint64_t total_bytes);

}  // namespace shardgrad::detail::safetensors
