#pragma once

#include "shardgrad/nn/tokenizers/pipeline/pipeline.h"
#include "shardgrad/runtime/scoped.h"

namespace shardgrad::detail {

/// Takes one text through a pipeline's stages.
class Encoder : Immovable {
 public:
  Encoder(std::shared_ptr<const Pipeline> pipeline, bool add_special_tokens);

  /// Takes bytes that may end anywhere, and returns the ids that are now certain.
  std::vector<std::int64_t> feed(std::string_view bytes, bool last);

 private:
  void take_block(std::string_view block, bool last);

  std::shared_ptr<const Pipeline> pipeline_;
  bool add_special_tokens_;
  Output output_;
  std::vector<std::unique_ptr<TextStage>> stages_;
  std::string unchecked_;      ///< What may be the start of a character.
  std::uint64_t checked_ = 0;  ///< How many bytes came before that.
  bool ended_ = false;
};

}  // namespace shardgrad::detail
