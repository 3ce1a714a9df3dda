#pragma once

#include <algorithm>
#include <map>
#include <unordered_set>

#include "shardgrad/nn/tokenizers/decoding/steps.h"
#include "shardgrad/nn/tokenizers/encoding/stage.h"
#include "shardgrad/nn/tokenizers/pipeline/vocabulary.h"

namespace shardgrad::detail {

/// All that a tokenizer's files say. It never changes once it is read: an `Encoder` or a
/// `TextDecoder` holds the state of one text.
class Pipeline {
 public:
  explicit Pipeline(const std::string& source) : added(source) {}

  /// One more than the highest id.
  Token end() const { return std::max(vocabulary->end(), added.end()); }

  std::map<std::string, std::string> files;

  std::shared_ptr<const Vocabulary> vocabulary;
  Vocabulary added;
  /// How decoding spells the added tokens that are found in the normalised text.
  std::unordered_map<Token, std::string> normalized;
  std::unordered_set<Token> special;
  std::string eos_token;  ///< Empty if the settings name none.

  std::vector<StageMaker> stages;  ///< From the text to the ids.
  bool takes_any_bytes = false;    ///< Whether the stages do without UTF-8.
  std::vector<Token> opening;      ///< The model's own tokens before a text.
  std::vector<Token> closing;      ///< And those after it.

  std::vector<StepMaker> steps;  ///< From the tokens' spellings to the text.
};

}  // namespace shardgrad::detail
