#include "text/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

namespace samples {
namespace {

bool is_blank(std::int32_t point) {
  const utf8proc_category_t kind = utf8proc_category(point);
  return (point >= '\t' && point <= '\r') || point == 0x85 || kind == UTF8PROC_CATEGORY_CF ||
         (kind >= UTF8PROC_CATEGORY_ZS && kind <= UTF8PROC_CATEGORY_ZP);
}

}  // namespace

std::int32_t pop_code_point(std::string_view& bytes) {
  std::int32_t point = -1;
  const utf8proc_ssize_t length = utf8proc_iterate(
      reinterpret_cast<const utf8proc_uint8_t*>(bytes.data()), std::ssize(bytes), &point);
  bytes.remove_prefix(std::max<utf8proc_ssize_t>(length, 1));
  return point;
}

std::size_t utf8_prefix(std::string_view bytes) {
  std::string_view unchecked = bytes;
  for (std::string_view rest = bytes; !rest.empty() && pop_code_point(rest) >= 0;) unchecked = rest;
  return bytes.size() - unchecked.size();
}

std::string_view trimmed(std::string_view text) {
  const char* begin = nullptr;
  const char* end = nullptr;
  while (!text.empty()) {
    const char* at = text.data();
    const std::int32_t point = pop_code_point(text);
    if (is_blank(point)) continue;
    if (begin == nullptr) begin = at;
    end = text.data();
  }
  return {begin, static_cast<std::size_t>(end - begin)};
}

std::string compatible(const std::string& text, Case letters) {
  const auto convert = letters == Case::Fold ? utf8proc_NFKC_Casefold : utf8proc_NFKC;
  const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> converted(
      convert(reinterpret_cast<const utf8proc_uint8_t*>(text.c_str())), std::free);
  return converted ? reinterpret_cast<const char*>(converted.get()) : text;
}

}  // namespace samples
