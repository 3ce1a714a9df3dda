#pragma once

#include <filesystem>

#include "models/distilbert.h"
#include "models/gpt.h"
#include "text/byte_bpe.h"
#include "text/word_piece.h"

// The models, from and to Hugging Face folders. A folder is read first, its model is built and
// sharded, and only then are the weights loaded, so that no rank holds them all.

namespace samples {

/// All of a GPT-2 but its weights.
struct GptSource {
  GptConfig config;  ///< Without dropout.
  ByteBpe tokenizer{};
  std::optional<Token> end_of_text{};
  std::string json = "{}";  ///< The config.json that it came from.

  /// Refuses a folder whose model `Gpt` would not compute.
  static GptSource read(const std::filesystem::path& folder);
  /// What transformers needs beside weights of this type.
  Files files(sg::DType dtype) const;
};

/// Loads a GPT-2 folder's weights.
void load_pretrained(const Gpt& model, const std::filesystem::path& folder);

/// All of a DistilBERT but its weights.
struct DistilBertSource {
  DistilBertConfig config;
  WordPiece tokenizer;
  std::vector<std::string> classes;  ///< Of its classifier; none if it has no classifier.
  std::string json;                  ///< The config.json that it came from.

  /// Refuses a folder whose model `DistilBert` would not compute.
  static DistilBertSource read(const std::filesystem::path& folder);
  /// What transformers needs beside weights of this type.
  Files files(sg::DType dtype) const;
};

/// Loads a DistilBERT folder's weights: the encoder's and, if asked, the classifier's.
void load_pretrained(const DistilBert& model, const std::filesystem::path& folder, bool classifier);

}  // namespace samples
