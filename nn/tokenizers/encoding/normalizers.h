#pragma once

#include <string>

#include "shardgrad/nn/tokenizers/encoding/stage.h"
#include "shardgrad/nn/tokenizers/text/regex.h"

/// The stages that rewrite a span.
namespace shardgrad::detail {

/// Unicode's normal forms.
enum class Form : std::uint8_t { Nfc, Nfd, Nfkc, Nfkd };
StageMaker normalize_to(Form form);

StageMaker lower_case();
/// Drops the marks that take no space, such as the accents of a text in NFD.
StageMaker drop_marks();
/// Drops control characters, and turns all white space into plain spaces.
StageMaker clean_text();
/// Puts a space on either side of each Chinese character.
StageMaker space_out_chinese();

/// Replaces each match.
StageMaker replace(const Regex& pattern, const std::string& content);

/// Which spans get a prefix.
enum class Prefixed : std::uint8_t {
  All,
  ThoseWithout,   ///< Those that do not start with it already.
  FirstIfWithout  ///< Likewise, but only at the start of the text.
};
StageMaker prepend(const std::string& prefix, Prefixed which);

/// What some of these stages make of a text.
std::string normalized(std::vector<StageMaker> normalizers, std::string_view original);

}  // namespace shardgrad::detail
