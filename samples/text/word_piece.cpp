#include "text/word_piece.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "text/plumbing.h"

namespace samples {
namespace {

constexpr std::ptrdiff_t kLongestWord = 100;

bool is_dropped(std::int32_t point) {
  if (point == '\t' || point == '\n' || point == '\r') return false;
  const utf8proc_category_t category = utf8proc_category(point);
  return point == 0xfffd || category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_CF ||
         category == UTF8PROC_CATEGORY_CO;
}

/// BERT's own choice of ideographs, which no Unicode property gives.
bool is_chinese(std::int32_t point) {
  const auto in = [&](std::int32_t first, std::int32_t last) {
    return point >= first && point <= last;
  };
  return in(0x3400, 0x4dbf) || in(0x4e00, 0x9fff) || in(0xf900, 0xfaff) || in(0x20000, 0x2a6df) ||
         in(0x2a700, 0x2b81f) || in(0x2b920, 0x2ceaf) || in(0x2f800, 0x2fa1f);
}

bool is_punctuation(std::int32_t point) {
  if (point < 0x80) return std::ispunct(point) != 0;
  const utf8proc_category_t category = utf8proc_category(point);
  return category >= UTF8PROC_CATEGORY_PC && category <= UTF8PROC_CATEGORY_PO;
}

bool starts_character(char byte) { return (static_cast<unsigned char>(byte) & 0xc0) != 0x80; }

}  // namespace

WordPiece::WordPiece(const std::filesystem::path& folder)
    : spec_(TokenizerSpec::read(folder, TokenizerSpec::Kind::WordPiece)), added_(spec_.added) {
  for (const char* needed : {"[PAD]", "[UNK]", "[CLS]", "[SEP]"}) spec_.id(needed);
  Vocabulary tokens;
  for (const auto& [text, id] : spec_.added_normalised) tokens[normalised(text)] = id;
  added_normalised_ = AddedTokens(std::move(tokens));
}

std::string WordPiece::normalised(std::string_view text) const {
  std::string out;
  out.reserve(text.size());
  while (!text.empty()) {
    const std::int32_t point = pop_code_point(text);
    if (is_dropped(point)) continue;
    std::array<std::int32_t, 4> parts{is_space(point) ? ' ' : point};  // No NFD form is longer.
    utf8proc_ssize_t count = 1;
    if (spec_.strip_accents && parts[0] >= 0x80) {
      count =
          utf8proc_decompose_char(point, parts.data(), parts.size(), UTF8PROC_DECOMPOSE, nullptr);
    }
    const bool alone = spec_.split_chinese && is_chinese(point);
    if (alone) out += ' ';
    for (utf8proc_ssize_t i = 0; i < count; ++i) {
      const std::int32_t part = parts.at(i);
      if (spec_.strip_accents && utf8proc_category(part) == UTF8PROC_CATEGORY_MN) continue;
      append_code_point(out, spec_.lowercase ? utf8proc_tolower(part) : part);
      // The one letter whose lower case is two code points: the dot of U+0130 stays.
      if (spec_.lowercase && part == 0x130) append_code_point(out, 0x307);
    }
    if (alone) out += ' ';
  }
  return out;
}

void WordPiece::encode_word(std::string_view word, std::vector<Token>& out) const {
  const std::size_t before = out.size();
  bool known = std::count_if(word.begin(), word.end(), starts_character) <= kLongestWord;
  for (std::string_view prefix; known && !word.empty(); prefix = "##") {
    std::string piece = std::string(prefix).append(word);
    auto found = spec_.vocabulary.end();
    while (piece.size() > prefix.size() &&
           (found = spec_.vocabulary.find(piece)) == spec_.vocabulary.end()) {
      piece.pop_back();  // No token ends inside a character.
    }
    known = found != spec_.vocabulary.end();
    if (known) out.push_back(found->second);
    word.remove_prefix(piece.size() - prefix.size());
  }
  if (!known) {
    out.resize(before);
    out.push_back(spec_.id("[UNK]"));
  }
}

void WordPiece::encode_words(std::string_view text, std::vector<Token>& out) const {
  const char* word = text.data();
  while (!text.empty()) {
    const char* at = text.data();
    const std::int32_t point = pop_code_point(text);
    if (point != ' ' && !is_punctuation(point)) continue;
    encode_word({word, at}, out);
    if (point != ' ') encode_word({at, text.data()}, out);
    word = text.data();
  }
  encode_word({word, text.data()}, out);
}

std::vector<Token> WordPiece::encode(std::string_view text, std::size_t limit) const {
  require_utf8(text);
  std::vector<Token> out{spec_.id("[CLS]")};
  added_.encode(text, out, [&](std::string_view stretch) {
    added_normalised_.encode(normalised(stretch), out,
                             [&](std::string_view plain) { encode_words(plain, out); });
  });
  out.resize(std::min(out.size(), std::max<std::size_t>(limit, 2) - 1));
  out.push_back(spec_.id("[SEP]"));
  return out;
}

}  // namespace samples
