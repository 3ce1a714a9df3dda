#include "shardgrad/nn/tokenizers/text/files.h"

#include <iconv.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>

#include "shardgrad/nn/tokenizers/text/unicode.h"
#include "shardgrad/runtime/memory/host.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

using namespace std::string_view_literals;

struct Close {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, Close>;

/// The encoding of a text that is not made of single bytes, or null. ICU's detector will not do: it
/// takes Latin-1 tables for UTF-16, and misses UTF-16 in other scripts that has no mark.
const char* wide_encoding(std::string_view bytes) {
  if (bytes.starts_with("\xff\xfe\0\0"sv)) return "UTF-32LE";
  if (bytes.starts_with("\0\0\xfe\xff"sv)) return "UTF-32BE";
  if (bytes.starts_with("\xff\xfe")) return "UTF-16LE";
  if (bytes.starts_with("\xfe\xff")) return "UTF-16BE";
  // With no mark, the high bytes of ASCII characters give UTF-16 away.
  const std::string_view opening = bytes.substr(0, 4096);
  std::array<std::size_t, 2> zeros{};
  for (std::size_t i = 0; i < opening.size(); ++i) zeros[i % 2] += opening[i] == '\0' ? 1 : 0;
  const auto mostly = [&](int side) {
    return zeros[side] * 20 > opening.size() && zeros[side] > zeros[1 - side] * 10;
  };
  return mostly(1) ? "UTF-16LE" : mostly(0) ? "UTF-16BE" : nullptr;
}

/// Turns "\r\n", "\r\r\n" and a lone "\r" into "\n".
void unify_line_ends(std::string& text) {
  std::size_t kept = std::min(text.find('\r'), text.size());
  for (std::size_t i = kept; i < text.size(); ++i) {
    if (text[i] == '\r' && text.compare(i, 3, "\r\r\n") == 0) continue;
    if (text[i] == '\r' && text.compare(i, 2, "\r\n") == 0) continue;
    text[kept++] = text[i] == '\r' ? '\n' : text[i];
  }
  text.resize(kept);
}

std::ptrdiff_t line_at(std::string_view text, std::size_t position) {
  return 1 + std::count(text.begin(), text.begin() + position, '\n');
}

std::string to_utf8(std::string& bytes, const char* encoding, const std::string& name) {
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<std::intptr_t>(converter) == -1) {
    fail("{} is {}, which this system cannot convert; save it as UTF-8", name, encoding);
  }
  std::string text(bytes.size() / 2 * 3 + 4, '\0');
  char* from = bytes.data();
  char* to = text.data();
  std::size_t unread = bytes.size();
  std::size_t room = text.size();
  iconv(converter, &from, &unread, &to, &room);
  iconv_close(converter);
  text.resize(text.size() - room);
  if (unread > 0) {
    unify_line_ends(text);
    fail("{}, line {}: the file is {}, but is cut short or damaged here; save it again", name,
         line_at(text, text.size()), encoding);
  }
  return text;
}

}  // namespace

std::string read_bytes(const std::filesystem::path& path) {
  const File file(std::fopen(path.c_str(), "rb"));
  if (!file) fail("cannot open {}: {}", path.string(), std::strerror(errno));
  if (std::filesystem::is_character_file(path) && isatty(fileno(file.get())) == 0) {
    fail("{} is a device, which may never end; give a file or a pipe", path.string());
  }
  // A byte can become a token of four more.
  const auto most = static_cast<std::uintmax_t>(host_memory() / 5);
  const auto require_room = [&](std::uintmax_t size) {
    if (size <= most) return;
    fail("{} has over {} MiB, the limit of a fifth of this host's memory; use a part of it",
         path.string(), most >> 20);
  };
  std::string bytes;
  std::error_code unknown;
  if (const auto size = std::filesystem::file_size(path, unknown); !unknown) {
    require_room(size);
    bytes.reserve(size + 1);
  }
  std::array<char, 1 << 16> block{};
  while (const std::size_t got = std::fread(block.data(), 1, block.size(), file.get())) {
    require_room(bytes.size() + got);
    bytes.append(block.data(), got);
  }
  if (std::ferror(file.get()) != 0) {
    fail("cannot read {}: {}", path.string(), std::strerror(errno));
  }
  return bytes;
}

std::string read_text(const std::filesystem::path& path, Foreign foreign) {
  const std::string name = path.string();
  std::string text = read_bytes(path);
  if (text.starts_with("\x1f\x8b")) fail("{} is compressed with gzip; unpack it first", name);
  if (text.starts_with("PK\x03\x04")) {
    fail("{} is a zip archive or an Office document; save it as plain text", name);
  }
  if (text.starts_with("version https://git-lfs")) {
    fail("{} is a Git LFS pointer, not the file itself; run `git lfs pull`", name);
  }
  if (const char* encoding = wide_encoding(text)) text = to_utf8(text, encoding, name);
  std::size_t marks = 0;
  while (text.compare(marks, 3, "\xef\xbb\xbf") == 0) marks += 3;
  text.erase(0, marks);
  if (text.ends_with('\x1a')) text.pop_back();  // DOS's mark for the end of a file
  unify_line_ends(text);
  if (const std::size_t zero = text.find('\0'); zero != std::string::npos) {
    fail("{}, line {}: there is a zero byte, so this is not a text file", name,
         line_at(text, zero));
  }
  if (const std::size_t valid = utf8_prefix(text);
      valid < text.size() && foreign == Foreign::Refuse) {
    fail(
        "{}, line {}: the byte {:#04x} is not UTF-8; save the file as UTF-8, or convert it, as "
        "with `iconv -f windows-1252 -t utf-8`",
        name, line_at(text, valid), static_cast<unsigned char>(text[valid]));
  }
  if (!text.empty() && text.back() != '\n') text += '\n';
  return text;
}

}  // namespace shardgrad::detail
