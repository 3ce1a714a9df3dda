#include "text/byte_bpe.h"

#include <queue>

#include "text/plumbing.h"

namespace samples {
namespace {

/// GPT-2's words. PCRE2's own \s differs from Unicode's white space, so that is spelled out.
const Regex& words() {
  static const Regex pattern(fmt::format(
      R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{{L}}+| ?\p{{N}}+| ?[^{0}\p{{L}}\p{{N}}]+|[{0}]+(?![^{0}])|[{0}]+)",
      R"(\t-\r\x{85}\p{Z})"));
  return pattern;
}

/// How vocabularies spell each byte: a visible Latin-1 character as itself, the rest from U+0100.
std::array<std::string, 256> byte_spellings() {
  std::array<std::string, 256> spellings;
  std::int32_t next = 0x100;
  for (std::int32_t byte = 0; byte < 256; ++byte) {
    const bool visible = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
    append_code_point(spellings[byte], visible ? byte : next++);
  }
  return spellings;
}

TokenizerSpec bytewise_spec() {
  TokenizerSpec spec;
  for (const std::string& spelling : byte_spellings()) {
    spec.vocabulary.emplace(spelling, static_cast<Token>(spec.vocabulary.size()));
  }
  const Json bytes{{"type", "ByteLevel"}, {"add_prefix_space", false}, {"trim_offsets", true}};
  const Json model{{"type", "BPE"}, {"vocab", spec.vocabulary}, {"merges", Json::array()}};
  spec.files["tokenizer.json"] = Json{
      {"version", "1.0"},
      {"added_tokens", Json::array()},
      {"pre_tokenizer", bytes},
      {"decoder", bytes},
      {"model", model}}.dump();
  // GPT-2's own class would add a 257th token, for the end of a text.
  spec.files["tokenizer_config.json"] = Json{{"tokenizer_class", "PreTrainedTokenizerFast"}}.dump();
  return spec;
}

std::uint64_t pair_key(Token left, Token right) {
  return std::uint64_t{static_cast<std::uint32_t>(left)} << 32 | static_cast<std::uint32_t>(right);
}

}  // namespace

ByteBpe::ByteBpe() : ByteBpe(bytewise_spec()) {}

ByteBpe::ByteBpe(const std::filesystem::path& folder)
    : ByteBpe(TokenizerSpec::read(folder, TokenizerSpec::Kind::ByteBpe)) {}

ByteBpe::ByteBpe(const TokenizerSpec& spec)
    : files_(spec.files),
      added_(spec.added),
      added_normalised_(spec.added_normalised),
      add_prefix_space_(spec.add_prefix_space),
      texts_(spec.size()) {
  std::unordered_map<std::int32_t, char> byte_of;
  for (const std::string& spelling : byte_spellings()) {
    std::string_view rest = spelling;
    const std::size_t byte = byte_of.size();
    bytes_[byte] = spec.id(spelling);
    byte_of[pop_code_point(rest)] = static_cast<char>(byte);
  }
  for (const auto& [spelling, id] : spec.vocabulary) {
    for (std::string_view rest = spelling; !rest.empty();) {
      const std::int32_t point = pop_code_point(rest);
      byte_of.contains(point) ? texts_[id].push_back(byte_of[point])
                              : append_code_point(texts_[id], point);
    }
  }
  for (const Vocabulary* tokens : {&spec.added, &spec.added_normalised}) {
    for (const auto& [text, id] : *tokens) texts_[id] = text;
  }
  std::int32_t rank = 0;
  for (const auto& [left, right] : spec.merges) {
    merges_[pair_key(spec.id(left), spec.id(right))] = {rank++, spec.id(left + right)};
  }
}

const ByteBpe::Merge* ByteBpe::find_merge(Token left, Token right) const {
  const auto found = merges_.find(pair_key(left, right));
  return found == merges_.end() ? nullptr : &found->second;
}

// The word is a linked list, and a heap holds the merges that were possible when they were found,
// by rank and then position. So even one endless word takes only n log n.
void ByteBpe::encode_word(std::string_view word, std::vector<Token>& out) const {
  struct Symbol {
    Token token;
    std::int32_t previous;
    std::int32_t next;
  };
  constexpr Token kGone = -1;
  if (word.size() >= INT32_MAX) refuse("cannot tokenise a word of {} bytes", word.size());
  const auto size = static_cast<std::int32_t>(word.size());
  std::vector<Symbol> symbols(word.size());
  for (std::int32_t i = 0; i < size; ++i) {
    symbols[i] = {bytes_[static_cast<unsigned char>(word[i])], i - 1, i + 1};
  }
  const auto merge_at = [&](std::int32_t i) {
    const bool paired = i >= 0 && symbols[i].next < size;
    return paired ? find_merge(symbols[i].token, symbols[symbols[i].next].token) : nullptr;
  };
  using Candidate = std::pair<std::int32_t, std::int32_t>;
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
  const auto consider = [&](std::int32_t i) {
    if (const Merge* merge = merge_at(i)) candidates.emplace(merge->rank, i);
  };
  for (std::int32_t i = 0; i < size; ++i) consider(i);
  while (!candidates.empty()) {
    const auto [rank, i] = candidates.top();
    candidates.pop();
    const Merge* merge = merge_at(i);
    if (merge == nullptr || merge->rank != rank) continue;
    Symbol& right = symbols[symbols[i].next];
    symbols[i].token = merge->result;
    symbols[i].next = right.next;
    right.token = kGone;
    if (right.next < size) symbols[right.next].previous = i;
    consider(symbols[i].previous);
    consider(i);
  }
  for (std::int32_t i = 0; i < size; i = symbols[i].next) out.push_back(symbols[i].token);
}

std::vector<Token> ByteBpe::encode(std::string_view text) const {
  std::vector<Token> out;
  if (bytewise()) {
    out.reserve(text.size());
    for (const char byte : text) out.push_back(bytes_[static_cast<unsigned char>(byte)]);
    return out;
  }
  require_utf8(text);
  // Most words recur, and are copied from where in `out` they first stood.
  constexpr std::size_t kRemembered = 1 << 18;
  std::unordered_map<std::string, std::pair<std::size_t, std::size_t>> seen;
  std::string key;
  const auto take_word = [&](std::string_view word, bool /*matched*/) {
    key = word;
    const std::size_t begin = out.size();
    if (const auto found = seen.find(key); found != seen.end()) {
      for (std::size_t i = found->second.first; i < found->second.second; ++i) {
        out.push_back(out[i]);
      }
    } else {
      encode_word(word, out);
      if (seen.size() < kRemembered) seen.emplace(key, std::pair(begin, out.size()));
    }
  };
  added_.encode(text, out, [&](std::string_view stretch) {
    added_normalised_.encode(stretch, out, [&](std::string_view plain) {
      if (!add_prefix_space_ || plain.starts_with(' ')) return words().split(plain, take_word);
      words().split(" " + std::string(plain), take_word);
    });
  });
  return out;
}

std::string_view ByteBpe::decode(Token token) const {
  return token >= 0 && token < size() ? std::string_view(texts_[token]) : "";
}

}  // namespace samples
