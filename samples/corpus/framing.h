#pragma once

#include <shardgrad/models.h>

#include <string_view>
#include <vector>

namespace samples {

namespace sg = shardgrad;

/// Token ids, as the library takes them.
using Ids = std::vector<std::int64_t>;

constexpr sg::models::EncodeOptions kBare{.add_special_tokens = false};

/// The special tokens that a tokenizer puts round a text, unless the text has them already.
class Framing {
 public:
  /// If it `repeats`, it puts them there even then.
  explicit Framing(sg::models::Tokenizer tokenizer, bool repeats = false);

  bool repeats() const { return repeats_; }
  /// The ids of a text's start, with the tokens before it.
  Ids opened(const Ids& ids) const;
  /// The tokens that must still follow those of a text's end.
  Ids closing_after(const Ids& ids) const;
  /// A whole text's ids, with both.
  Ids encode(std::string_view text) const;
  /// The ids without any last ones that spell only white space.
  Ids without_last_space(Ids ids) const;

 private:
  sg::models::Tokenizer tokenizer_;
  bool repeats_;
  Ids opening_, closing_;
};

}  // namespace samples
