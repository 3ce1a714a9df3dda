#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace shardgrad::detail {

/// One link in the chain that turns tokens' spellings into a text, which is all that the last link
/// puts out, joined.
class DecodingStep {
 public:
  virtual ~DecodingStep() = default;

  /// Takes a token, and appends those that are now certain.
  virtual void take(std::string token, std::vector<std::string>& out) = 0;
  /// Appends what it held back.
  virtual void finish(std::vector<std::string>& /*out*/) {}
};

/// Makes a step for one text.
using StepMaker = std::function<std::unique_ptr<DecodingStep>()>;

/// Puts a space before every token but the first.
StepMaker join_with_spaces();
/// Likewise, but a token with the prefix loses that and gets none. `clean_up` then takes the space
/// from before punctuation and contractions.
StepMaker join_word_pieces(std::string prefix, bool clean_up);
/// Reads the bytes that a byte-level vocabulary spells.
StepMaker read_spelled_bytes();
/// Reads each run of tokens such as "<0x0A>". If it is not UTF-8, each of them is U+FFFD.
StepMaker read_fallback_bytes();
/// Replaces a text that is not empty: by `in_first` in the first token, and else by `content`.
StepMaker replace_in_tokens(std::string pattern, std::string content, std::string in_first);

/// What loses its start.
enum class Stripped : std::uint8_t { EachToken, WholeText };
/// Drops a character from the start, up to `count` times.
StepMaker strip_start(std::string character, std::size_t count, Stripped what);

}  // namespace shardgrad::detail
