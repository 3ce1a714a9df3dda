#include "text/text_pieces.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <fstream>

namespace samples {
namespace {

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
/// How much of a file `read_text` tells its encoding by.
constexpr std::size_t kOpeningBytes = 4096;
/// The most bytes after one that decide what it means: those of its character, or of "\r\r\n".
constexpr std::size_t kLookahead = 3;

/// Whether `read_text` would neither convert a file that opens like this, nor name its format.
bool is_plain(std::string_view opening) {
  constexpr std::array kSignatures{"\xff\xfe", "\xfe\xff", "\x1f\x8b", "PK\x03\x04"};
  return opening.find('\0') == std::string_view::npos &&
         std::none_of(kSignatures.begin(), kSignatures.end(),
                      [&](const char* signature) { return opening.starts_with(signature); });
}

/// How many of the bytes can be dealt with before more are read.
std::size_t settled_size(std::string_view bytes) {
  std::size_t size = bytes.size() - kLookahead;
  for (std::size_t i = 0; i < kLookahead && size > 0 && (bytes[size] & 0xc0) == 0x80; ++i) --size;
  return size;
}

/// The first `size` bytes, with "\n" for every line end.
std::string with_newlines(std::string_view bytes, std::size_t size) {
  std::string text;
  text.reserve(size);
  for (std::size_t i = 0; i < size; ++i) {
    if (bytes[i] != '\r') {
      text += bytes[i];
    } else if (bytes.substr(i, 2) != "\r\n" && bytes.substr(i, 3) != "\r\r\n") {
      text += '\n';
    }
  }
  return text;
}

void require_text(std::string_view piece, Foreign foreign, const std::string& file,
                  std::int64_t first_line) {
  const std::size_t bad =
      std::min(piece.find('\0'), foreign == Foreign::Refuse ? utf8_prefix(piece) : piece.size());
  if (bad == piece.size()) return;
  const std::int64_t line = first_line + std::count(piece.begin(), piece.begin() + bad, '\n');
  if (piece[bad] == '\0') {
    refuse("{}, line {}: there is a zero byte, so this is not a text file", file, line);
  }
  refuse(
      "{}, line {}: the byte {:#04x} is not UTF-8; save the file as UTF-8, or convert it, as "
      "with `iconv -f windows-1252 -t utf-8`",
      file, line, static_cast<unsigned char>(piece[bad]));
}

}  // namespace

void read_in_pieces(const std::filesystem::path& path, Foreign foreign,
                    const std::function<void(std::string_view)>& take, std::size_t piece_bytes) {
  std::ifstream file;
  std::string bytes;
  const auto read_more = [&](std::size_t count) {
    const std::size_t held = bytes.size();
    bytes.resize(held + count);
    file.read(bytes.data() + held, static_cast<std::streamsize>(count));
    if (file.bad()) refuse("cannot read {}: {}", path.string(), std::strerror(errno));
    bytes.resize(held + file.gcount());
  };
  if (std::error_code absent; std::filesystem::is_regular_file(path, absent)) {
    file.open(path, std::ios::binary);
    read_more(kOpeningBytes);
  }
  if (bytes.size() < kOpeningBytes || !is_plain(bytes)) {
    const std::string text = read_text(path, foreign);
    for (std::size_t at = 0; at < text.size(); at += piece_bytes) {
      take(std::string_view(text).substr(at, piece_bytes));
    }
    return;
  }

  while (bytes.starts_with(kByteOrderMark)) bytes.erase(0, kByteOrderMark.size());
  std::int64_t line = 1;
  char last = '\n';
  while (!file.eof()) {
    read_more(std::max(piece_bytes, kLookahead));
    if (file.eof() && bytes.ends_with('\x1a')) bytes.pop_back();  // DOS's end of a file
    const std::size_t size = file.eof() ? bytes.size() : settled_size(bytes);
    const std::string piece = with_newlines(bytes, size);
    bytes.erase(0, size);
    if (piece.empty()) continue;
    require_text(piece, foreign, path, line);
    line += std::count(piece.begin(), piece.end(), '\n');
    last = piece.back();
    take(piece);
  }
  if (last != '\n') take("\n");
}

}  // namespace samples
