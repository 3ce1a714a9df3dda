#include "shardgrad/nn/tokenizers/decoding/decoder.h"

#include <utility>

#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {

TextDecoder::TextDecoder(std::shared_ptr<const Pipeline> pipeline, bool skip_special_tokens)
    : pipeline_(std::move(pipeline)), skip_special_tokens_(skip_special_tokens) {
  for (const StepMaker& make : pipeline_->steps) steps_.push_back(make());
}

const std::string* TextDecoder::spelling(std::int64_t id) const {
  if (id < 0 || id >= pipeline_->end()) return nullptr;
  const auto token = static_cast<Token>(id);
  if (skip_special_tokens_ && pipeline_->special.contains(token)) return nullptr;
  if (const auto found = pipeline_->normalized.find(token); found != pipeline_->normalized.end()) {
    return &found->second;
  }
  const std::string* added = pipeline_->added.spelling(token);
  return added != nullptr ? added : pipeline_->vocabulary->spelling(token);
}

std::string TextDecoder::feed(std::span<const std::int64_t> ids, bool last) {
  if (ended_) fail("this DecodeStream has finished; make a new one for another text");
  ended_ = last;
  std::vector<std::string> tokens;
  for (const std::int64_t id : ids) {
    if (const std::string* token = spelling(id)) tokens.push_back(*token);
  }
  for (const std::unique_ptr<DecodingStep>& step : steps_) {
    for (std::string& token : std::exchange(tokens, {})) step->take(std::move(token), tokens);
    if (last) step->finish(tokens);
  }
  std::string joined;
  for (const std::string& token : tokens) joined += token;
  return joined;
}

}  // namespace shardgrad::detail
