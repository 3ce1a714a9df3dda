#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace shardgrad::detail {
class Pipeline;
}

namespace shardgrad::models {

/// Options of `Tokenizer::encode`.
struct EncodeOptions {
  /// Whether to put the model's own tokens, such as [CLS] and [SEP], around the text.
  bool add_special_tokens = true;
};

/// Options of `Tokenizer::decode`.
struct DecodeOptions {
  /// Whether to leave out tokens such as the one that ends a text.
  bool skip_special_tokens = false;
};

/// Turns text into a model's token ids, and back. Copies are cheap, and threads may share one.
class Tokenizer {
 public:
  /// The tokenizer of a Hugging Face folder. Throws for any setting that it would not follow.
  static Tokenizer from_pretrained(const std::string& folder);
  /// The tokenizer whose 256 tokens are the bytes. It takes any bytes, UTF-8 or not.
  static Tokenizer bytes();

  /// Writes `files()` into a folder, which it makes if need be. Any one rank may, or all.
  void save_pretrained(const std::string& folder) const;
  /// The files from which it is loaded again, by name.
  const std::map<std::string, std::string>& files() const;

  /// The ids of a text in UTF-8.
  std::vector<std::int64_t> encode(std::string_view text, const EncodeOptions& options = {}) const;
  /// The text of some ids, in valid UTF-8. An id that is no token gives nothing.
  std::string decode(const std::vector<std::int64_t>& ids, const DecodeOptions& options = {}) const;

  /// One more than the highest id.
  std::int64_t vocab_size() const;
  /// The id of a token as the vocabulary spells it, such as "[PAD]", if it has that token.
  std::optional<std::int64_t> token_to_id(std::string_view token) const;
  /// The id of the token that the tokenizer's settings name as its `eos_token`, if there is one.
  std::optional<std::int64_t> eos_token_id() const;

 private:
  friend class EncodeStream;
  friend class DecodeStream;
  explicit Tokenizer(std::shared_ptr<const detail::Pipeline> pipeline);

  std::shared_ptr<const detail::Pipeline> pipeline_;
};

/// Encodes a text that is too long to hold. Together, the results are those of one `encode`.
class EncodeStream {
 public:
  /// Starts a text.
  explicit EncodeStream(Tokenizer tokenizer, const EncodeOptions& options = {});
  ~EncodeStream();

  /// Takes the next bytes, which may end anywhere, and returns the ids that are now certain.
  std::vector<std::int64_t> feed(std::string_view bytes);
  /// Ends the text, and returns the rest.
  std::vector<std::int64_t> finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Decodes ids as they are generated. Together, the results are those of one `decode`.
class DecodeStream {
 public:
  /// Starts a text.
  explicit DecodeStream(Tokenizer tokenizer, const DecodeOptions& options = {});
  ~DecodeStream();

  /// Takes the next id, and returns the text that is now certain.
  std::string feed(std::int64_t id);
  /// Ends the text, and returns the rest.
  std::string finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace shardgrad::models
