#pragma once

#include <optional>
#include <string>
#include <vector>

#include "corpus/sequences.h"
#include "corpus/shuffled.h"
#include "corpus/tokenise.h"
#include "job/flags.h"

namespace samples {

/// The flags that say how --data becomes sequences.
struct DataSettings {
  std::string format = "auto", long_examples = "refuse";

  void declare(Flags& flags);
  /// What --data-format names.
  DataFormat data_format() const;
};

/// Some running text, or some examples. It points into a `TokenFile`.
class Corpus {
 public:
  /// Running text, in sequences that each predict `length` tokens.
  Corpus(std::span<const Token> text, std::int64_t length) : text_(text), length_(length) {}
  explicit Corpus(std::vector<Sequence> examples) : examples_(std::move(examples)) {}

  /// Whether it has examples, in place of running text.
  bool has_examples() const { return length_ == 0; }
  /// How many tokens of running text there are, or how many examples.
  std::int64_t items() const { return has_examples() ? std::ssize(examples_) : std::ssize(text_); }
  /// The most tokens that a sequence gives the model.
  std::int64_t longest() const;
  /// The most that so many of them give it together.
  double most_tokens(std::int64_t count) const;

  /// How many sequences cover it once. Of running text, the last may be shorter.
  std::int64_t size() const;
  /// One of those.
  Sequence operator[](std::int64_t index) const;
  /// A step's batch: sequences that start anywhere in the text, or the next of the examples, which
  /// are shuffled for each epoch.
  std::vector<Sequence> draw(std::int64_t step, std::int64_t count, std::uint64_t seed);

  /// Moves a share into a corpus of its own: the end of a text, or examples at even distances.
  Corpus hold_out(double share);

 private:
  std::span<const Token> text_;
  std::int64_t length_ = 0;
  std::vector<Sequence> examples_;
  std::optional<Shuffled> order_;
};

/// The value of --seq-len. If the flag was not given, that is `length` or the model's context,
/// whichever is less, but the whole context for examples, which take only the room that they need.
std::int64_t sequence_length(const Flags& flags, std::int64_t length, const TokenFile& file,
                             const sg::models::ModelConfig& config);

/// All of a token file, which is of `data`, in sequences of up to `length` tokens. Says how many
/// longer examples it cut or left out.
Corpus corpus_of(const TokenFile& file, const std::string& data, std::int64_t length,
                 const DataSettings& settings, const sg::World& world);

}  // namespace samples
