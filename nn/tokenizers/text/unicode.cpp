#include "shardgrad/nn/tokenizers/text/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <utility>

namespace shardgrad::detail {
namespace {

constexpr std::string_view kReplacement = "\xef\xbf\xbd";

/// The length of the first character of bytes that are not empty, or 0 if it is not valid.
std::size_t decode(std::string_view bytes, std::int32_t& point) {
  point = static_cast<unsigned char>(bytes[0]);
  if (point < 0x80) return 1;
  const utf8proc_ssize_t length =
      utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(bytes.data()),
                       static_cast<utf8proc_ssize_t>(bytes.size()), &point);
  return static_cast<std::size_t>(std::max<utf8proc_ssize_t>(length, 0));
}

/// Whether more bytes could make a character of these. Every valid start takes one of two endings.
bool can_complete(std::string_view start) {
  std::int32_t point = 0;
  return decode(std::string(start) + "\x80\x80\x80", point) > start.size() ||
         decode(std::string(start) + "\xbf\xbf\xbf", point) > start.size();
}

}  // namespace

std::size_t utf8_prefix(std::string_view bytes) {
  std::size_t valid = 0;
  std::int32_t point = 0;
  while (valid < bytes.size()) {
    const std::size_t length = decode(bytes.substr(valid), point);
    if (length == 0) break;
    valid += length;
  }
  return valid;
}

std::int32_t pop_code_point(std::string_view& text) {
  std::int32_t point = 0;
  text.remove_prefix(std::max<std::size_t>(decode(text, point), 1));
  return point;
}

std::int32_t pop_last_code_point(std::string_view& text) {
  std::size_t start = text.size() - 1;
  while (start > 0 && !starts_character(text[start])) --start;
  std::string_view last = text.substr(start);
  text = text.substr(0, start);
  return pop_code_point(last);
}

void append_code_point(std::string& text, std::int32_t point) {
  if (point < 0x80) return text.push_back(static_cast<char>(point));
  std::array<utf8proc_uint8_t, 4> bytes{};
  text.append(reinterpret_cast<const char*>(bytes.data()),
              static_cast<std::size_t>(utf8proc_encode_char(point, bytes.data())));
}

bool is_space(std::int32_t point) {
  const utf8proc_category_t category = utf8proc_category(point);
  return (point >= '\t' && point <= '\r') || point == 0x85 || category == UTF8PROC_CATEGORY_ZS ||
         category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}

bool is_word_character(std::int32_t point) {
  const auto in = [&](std::int32_t first, std::int32_t last) {
    return point >= first && point <= last;
  };
  const bool joiner = in(0x200c, 0x200d);
  const bool enclosed_letter =
      in(0x24b6, 0x24e9) || in(0x1f130, 0x1f149) || in(0x1f150, 0x1f169) || in(0x1f170, 0x1f189);
  const utf8proc_category_t category = utf8proc_category(point);
  // The categories of letters, marks and digits are numbered in a row.
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
         category == UTF8PROC_CATEGORY_PC || joiner || enclosed_letter;
}

std::string_view without_leading_space(std::string_view text) {
  for (std::string_view rest = text; !rest.empty() && is_space(pop_code_point(rest));) text = rest;
  return text;
}

std::string_view without_trailing_space(std::string_view text) {
  for (std::string_view rest = text; !rest.empty() && is_space(pop_last_code_point(rest));) {
    text = rest;
  }
  return text;
}

std::string Utf8Stream::feed(std::string_view bytes) {
  const std::string all = std::exchange(held_, {}).append(bytes);
  std::string text;
  for (std::string_view rest = all; !rest.empty();) {
    const std::size_t valid = utf8_prefix(rest);
    text += rest.substr(0, valid);
    rest.remove_prefix(valid);
    std::size_t started = 0;
    while (started < rest.size() && can_complete(rest.substr(0, started + 1))) ++started;
    if (started == rest.size()) {
      held_ = rest;
      break;
    }
    text += kReplacement;
    rest.remove_prefix(std::max<std::size_t>(started, 1));
  }
  return text;
}

std::string Utf8Stream::finish() {
  return std::string(std::exchange(held_, {}).empty() ? "" : kReplacement);
}

}  // namespace shardgrad::detail
