#include "shardgrad/nn/tokenizers/encoding/byte_level.h"

#include "shardgrad/nn/tokenizers/text/unicode.h"

namespace shardgrad::detail {
namespace {

class SpellBytes final : public TextStage {
 public:
  SpellBytes(TextStage* next, Output& /*output*/) : next_(next) {}

  void take(std::string_view part, bool last) override {
    out_.clear();
    for (const char byte : part) {
      for (const char c : spellings_[static_cast<unsigned char>(byte)]) out_ += c;
    }
    next_->take(out_, last);
  }

 private:
  TextStage* next_;
  const std::array<std::string, 256>& spellings_ = byte_spellings();
  std::string out_;
};

class TokenPerByte final : public TextStage {
 public:
  TokenPerByte(TextStage* /*next*/, Output& output, const std::array<Token, 256>& ids)
      : output_(output), ids_(ids) {}

  void take(std::string_view part, bool /*last*/) override {
    for (const char byte : part) output_.ids.push_back(ids_[static_cast<unsigned char>(byte)]);
  }

 private:
  Output& output_;
  std::array<Token, 256> ids_;
};

}  // namespace

const std::array<std::string, 256>& byte_spellings() {
  static const auto spellings = [] {
    std::array<std::string, 256> all;
    std::int32_t next = 0x100;
    for (std::int32_t byte = 0; byte < 256; ++byte) {
      const bool visible = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
      append_code_point(all[byte], visible ? byte : next++);
    }
    return all;
  }();
  return spellings;
}

std::optional<std::string> spelled_bytes(std::string_view token) {
  static const auto byte_of = [] {
    std::unordered_map<std::int32_t, char> all;
    for (std::string_view spelling : byte_spellings()) {
      all.emplace(pop_code_point(spelling), static_cast<char>(all.size()));
    }
    return all;
  }();
  std::string bytes;
  while (!token.empty()) {
    const auto found = byte_of.find(pop_code_point(token));
    if (found == byte_of.end()) return std::nullopt;
    bytes += found->second;
  }
  return bytes;
}

StageMaker spell_bytes() { return stage_of<SpellBytes>(); }

StageMaker token_per_byte(const Vocabulary& vocabulary) {
  std::array<Token, 256> ids{};
  for (std::size_t byte = 0; byte < ids.size(); ++byte) {
    ids[byte] = vocabulary.id(byte_spellings()[byte]);
  }
  return stage_of<TokenPerByte>(ids);
}

}  // namespace shardgrad::detail
