#include "shardgrad/nn/tokenizers/pipeline/vocabulary.h"

#include <algorithm>

#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {

void Vocabulary::add(const std::string& spelling, Token id) {
  if (const std::string& first = spellings_.try_emplace(id, spelling).first->second;
      first != spelling) {
    fail("{}: the tokens '{:.60}' and '{:.60}' both have the id {}", source_, first, spelling, id);
  }
  ids_[spelling] = id;
  end_ = std::max(end_, id + 1);
  longest_ = std::max(longest_, spelling.size());
}

std::optional<Token> Vocabulary::find(std::string_view spelling) const {
  const auto found = ids_.find(spelling);
  return found == ids_.end() ? std::nullopt : std::optional(found->second);
}

Token Vocabulary::id(std::string_view spelling) const {
  if (const std::optional<Token> found = find(spelling)) return *found;
  fail("{}: the vocabulary lacks '{:.60}', which the tokenizer needs", source_, spelling);
}

const std::string* Vocabulary::spelling(Token id) const {
  const auto found = spellings_.find(id);
  return found == spellings_.end() ? nullptr : &found->second;
}

}  // namespace shardgrad::detail
