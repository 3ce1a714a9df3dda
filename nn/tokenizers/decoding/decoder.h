#pragma once

#include <span>

#include "shardgrad/nn/tokenizers/pipeline/pipeline.h"

namespace shardgrad::detail {

/// Takes one text's ids through a pipeline's steps.
class TextDecoder {
 public:
  TextDecoder(std::shared_ptr<const Pipeline> pipeline, bool skip_special_tokens);

  /// Takes the next ids, and returns the text that is now certain.
  std::string feed(std::span<const std::int64_t> ids, bool last);

 private:
  /// Null if the id gives no text.
  const std::string* spelling(std::int64_t id) const;

  std::shared_ptr<const Pipeline> pipeline_;
  bool skip_special_tokens_;
  std::vector<std::unique_ptr<DecodingStep>> steps_;
  bool ended_ = false;
};

}  // namespace shardgrad::detail
