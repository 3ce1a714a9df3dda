#include "shardgrad/nn/tokenizers/encoding/encoder.h"

#include <utility>

#include "shardgrad/nn/tokenizers/text/unicode.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {

Encoder::Encoder(std::shared_ptr<const Pipeline> pipeline, bool add_special_tokens)
    : pipeline_(std::move(pipeline)),
      add_special_tokens_(add_special_tokens),
      stages_(chain(pipeline_->stages, output_)) {
  if (add_special_tokens_) output_.ids.assign(pipeline_->opening.begin(), pipeline_->opening.end());
}

std::vector<std::int64_t> Encoder::feed(std::string_view bytes, bool last) {
  // An error leaves the stages half way, so it ends the text too.
  if (std::exchange(ended_, true)) {
    fail("this EncodeStream has finished or failed; make a new one for another text");
  }
  // Stages copy what they are given, and a small block stays in the processor's cache.
  constexpr std::size_t kBlock = 1 << 16;
  for (; bytes.size() > kBlock; bytes.remove_prefix(kBlock)) {
    take_block(bytes.substr(0, kBlock), false);
  }
  take_block(bytes, last);
  if (last && add_special_tokens_) {
    output_.ids.insert(output_.ids.end(), pipeline_->closing.begin(), pipeline_->closing.end());
  }
  ended_ = last;
  return std::exchange(output_.ids, {});
}

void Encoder::take_block(std::string_view block, bool last) {
  if (pipeline_->takes_any_bytes) return stages_.back()->take(block, last);
  constexpr std::size_t kLongestCharacter = 4;
  unchecked_ += block;
  const std::size_t valid = utf8_prefix(unchecked_);
  if (unchecked_.size() - valid >= (last ? 1 : kLongestCharacter)) {
    fail("cannot tokenise a text that is not UTF-8: byte {} is {:#04x}", checked_ + valid + 1,
         static_cast<unsigned char>(unchecked_[valid]));
  }
  stages_.back()->take(std::string_view(unchecked_).substr(0, valid), last);
  unchecked_.erase(0, valid);
  checked_ += valid;
}

}  // namespace shardgrad::detail
