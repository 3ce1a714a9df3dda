#include "shardgrad/nn/tokenizers/text_file.h"

#include <iconv.h>

#include <sys/sysinfo.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <memory>
#include <utility>

#include "shardgrad/nn/tokenizers/text/unicode.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::models {

using detail::fail;

namespace {

using namespace std::string_view_literals;

constexpr std::size_t kPieceBytes = 1 << 18;
constexpr std::string_view kMark = "\xef\xbb\xbf";

const char* encoding_of(std::string_view opening, const std::string& path) {
  if (opening.starts_with("\x1f\x8b")) fail("{} is compressed with gzip; unpack it first", path);
  if (opening.starts_with("PK\x03\x04")) {
    fail("{} is a zip archive or an Office document; save it as plain text", path);
  }
  if (opening.starts_with("version https://git-lfs")) {
    fail("{} is a Git LFS pointer, not the file itself; run `git lfs pull`", path);
  }
  if (opening.starts_with("\xff\xfe\0\0"sv) || opening.starts_with("\0\0\xfe\xff"sv)) {
    return "UTF-32";
  }
  return opening.starts_with("\xff\xfe") || opening.starts_with("\xfe\xff") ? "UTF-16" : "UTF-8";
}

/// Moves whole characters from `bytes` to the end of `text`. Returns false at a bad one.
bool convert(iconv_t converter, std::string& bytes, std::string& text) {
  char* from = bytes.data();
  std::size_t unread = bytes.size();
  std::size_t room = 2 * unread;
  text.resize(text.size() + room);
  char* to = text.data() + text.size() - room;
  const bool bad = iconv(converter, &from, &unread, &to, &room) == SIZE_MAX && errno == EILSEQ;
  text.resize(text.size() - room);
  bytes.erase(0, bytes.size() - unread);
  return !bad;
}

/// Takes the start of the text, with "\n" for each "\r\n", "\r\r\n" or lone "\r". Unless it is the
/// `last`, it leaves the few bytes whose meaning depends on what follows.
std::string pop_piece(std::string& text, bool last) {
  if (last && text.ends_with('\x1a')) text.pop_back();  // DOS's mark for the end of a file
  std::size_t size = text.size();
  while (!last && size > 0 && text.size() - size < 3 && "\r\x1a"sv.find(text[size - 1]) < 2) --size;
  std::string piece;
  for (std::size_t i = 0; i < size; ++i) {
    if (text[i] != '\r') {
      piece += text[i];
    } else if (text.compare(i, 2, "\r\n") != 0 && text.compare(i, 3, "\r\r\n") != 0) {
      piece += '\n';
    }
  }
  text.erase(0, size);
  return piece;
}

}  // namespace

void read_text(const std::string& path, const std::function<void(std::string_view)>& take,
               const TextOptions& options) {
  std::ifstream file(path, std::ios::binary);
  if (!file) fail("cannot open {}: {}", path, std::strerror(errno));
  std::string bytes;
  const auto read_more = [&] {
    const std::size_t held = bytes.size();
    bytes.resize(held + kPieceBytes);
    if (file.read(&bytes[held], kPieceBytes).bad()) {
      fail("cannot read {}: {}", path, std::strerror(errno));
    }
    bytes.resize(held + file.gcount());
  };
  read_more();
  const std::string_view encoding = encoding_of(bytes, path);
  iconv_t opened = iconv_open("UTF-8", encoding.data());
  if (reinterpret_cast<std::intptr_t>(opened) == -1) {
    fail("{}: this system cannot read {}", path, encoding);
  }
  const std::shared_ptr<void> converter(opened, iconv_close);

  std::string text;
  std::int64_t line = 1;
  char last = '\0';
  for (;; read_more()) {
    if (options.any_bytes && encoding == "UTF-8") text += std::exchange(bytes, {});
    const std::size_t known = text.size();
    bool bad = !convert(converter.get(), bytes, text) || (file.eof() && !bytes.empty());
    // iconv lets numbers past the last code point through.
    const std::size_t valid = known + detail::utf8_prefix(std::string_view(text).substr(known));
    if (valid < text.size()) {
      bad = true;
      bytes = text.substr(valid);
      text.resize(valid);
    }
    while (last == '\0' && text.starts_with(kMark)) text.erase(0, kMark.size());
    const std::string piece = pop_piece(text, bad || file.eof());
    const auto zero = std::find(piece.begin(), piece.end(), '\0');
    line += std::count(piece.begin(), zero, '\n');
    if (zero != piece.end()) {
      fail(
          "{}, line {}: there is a zero byte, so this is no text, or UTF-16 with no byte-order "
          "mark; save it as UTF-8",
          path, line);
    }
    if (bad) {
      fail(
          "{}, line {}: the byte {:#04x} is not {}; save the file as UTF-8, or convert it, as by "
          "`iconv -f windows-1252 -t utf-8`",
          path, line, static_cast<unsigned char>(bytes[0]), encoding);
    }
    if (!piece.empty()) {
      last = piece.back();
      take(piece);
    }
    if (file.eof()) break;
  }
  if (last != '\0' && last != '\n') take("\n");
}

std::string read_text(const std::string& path, const TextOptions& options) {
  // What is made of a text takes several times its size.
  struct sysinfo host {};
  sysinfo(&host);
  const std::uintmax_t most = (host.totalram + host.totalswap) * host.mem_unit / 5;
  const auto check = [&](std::uintmax_t bytes) {
    if (bytes <= most) return;
    fail("{} has over {} MiB, the limit of a fifth of this host's memory", path, most >> 20);
  };
  std::error_code not_regular;
  if (const std::uintmax_t size = std::filesystem::file_size(path, not_regular); !not_regular) {
    check(size);
  }
  std::string text;
  const auto append = [&](std::string_view piece) {
    check(text.size() + piece.size());
    text += piece;
  };
  read_text(path, append, options);
  return text;
}

}  // namespace shardgrad::models
