#pragma once

#include <functional>
#include <string>
#include <vector>

#include "corpus/framing.h"
#include "text/labelled.h"

namespace samples {

/// A text's tokens, and its class.
struct Example {
  std::vector<std::int32_t> ids;
  std::int64_t label;
};

/// What a classifier is trained and tested on.
struct LabelledCorpus {
  /// Adds a text, cut to `length` tokens, to `training` or to `held_out`.
  void add(const Ids& ids, std::int64_t label, std::int64_t length, bool held);
  /// The value of --data in a `RunIdentity`. It is of the tokens, so the tokenizer counts too.
  std::string identity(const std::vector<std::string>& classes) const;

  std::vector<Example> training, held_out;
  std::int64_t longest = 0;  ///< The most tokens of an example.
  std::int64_t cut = 0;      ///< How many texts were too long.
};

/// Renumbers the labels to the classes of a model's classifier, if it has them all, by name or by
/// number.
bool adopt_classes(LabelledTexts& data, const std::vector<std::string>& classes);

/// Reads a file to test on. Its labels must be among the classes, by name or, if those were
/// adopted, by number.
LabelledTexts read_with_classes(const std::string& path, const std::vector<std::string>& classes,
                                bool adopted);

/// Each class and its number of texts. Of many, the rarest are shown, since slips are among those.
std::string describe_classes(const LabelledTexts& data);

}  // namespace samples
