#pragma once

#include <shardgrad/models.h>

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "corpus/framing.h"
#include "job/flags.h"

namespace samples {

/// Refuses an id for which the model has no vector. `place` says where its text is.
void require_vectors(const Ids& ids, const sg::models::Model& model,
                     const sg::models::Tokenizer& tokenizer, const std::string& place);

/// The size of one block's parameters, which makes a good unit.
std::size_t block_bytes(const sg::models::Model& model);

/// Cuts the default --seq-len to a model's positions, and refuses a given one that is longer.
std::int64_t fit_to_context(const Flags& flags, std::int64_t seq_len, std::int64_t context);

/// A model that predicts text, with its tokenizer.
struct LanguageModel {
  sg::models::CausalLM model;
  sg::models::Tokenizer tokenizer;
  Framing framing{tokenizer};

  /// Those of a Hugging Face folder.
  static LanguageModel from_pretrained(const std::string& folder,
                                       const sg::models::ModelOptions& options);

  /// Gives the model a PEFT folder's adapter. A tokenizer there, which may have more tokens, comes
  /// too.
  void load_adapter(const std::string& folder);

  /// Whether the tokens are the bytes.
  bool is_bytewise() const { return tokenizer.vocab_size() == 256; }
  /// Whether the last id, or the last before white space, is an end-of-text token.
  bool is_ended(const Ids& ids) const;
  /// What stands between two texts: the end-of-text token or, for want of one, a newline.
  std::int64_t separator() const;
  /// The ids of a prompt, without any that the tokenizer puts after a text. A model needs one at
  /// least, so an empty prompt is the separator.
  Ids encode_prompt(std::string_view prompt) const;
  /// The ids that spell a completion when they follow those of the prompt.
  Ids encode_completion(const std::string& prompt, const std::string& completion) const;
  /// Gives `take` the text that follows a prompt, as it is drawn. Any one rank may call this.
  void continue_text(const Ids& prompt, sg::models::GenerateOptions options,
                     const std::function<void(std::string_view)>& take) const;
};

}  // namespace samples
