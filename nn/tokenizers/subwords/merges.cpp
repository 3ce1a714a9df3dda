#include "shardgrad/nn/tokenizers/subwords/merges.h"

#include <queue>

#include "shardgrad/nn/tokenizers/text/unicode.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

std::uint64_t pair_key(std::int32_t left, std::int32_t right) {
  return std::uint64_t{static_cast<std::uint32_t>(left)} << 32 | static_cast<std::uint32_t>(right);
}

}  // namespace

void Merges::add(const std::string& left, const std::string& right, const Vocabulary& vocabulary) {
  const Token first = vocabulary.id(left);
  const Token second = vocabulary.id(right);
  rules_[pair_key(first, second)] = {count_++, vocabulary.id(left + right)};
  ends_.resize(vocabulary.end());
  joints_.insert(pair_key(note_ends(first, left).last, note_ends(second, right).first));
}

Merges::Ends Merges::note_ends(Token token, std::string_view spelling) {
  if (spelling.empty()) return {};
  std::string_view front = spelling;
  return ends_[token] = {pop_code_point(front), pop_last_code_point(spelling)};
}

bool Merges::may_join(Token left, Token right) const {
  return !empty() && joints_.contains(pair_key(ends_[left].last, ends_[right].first));
}

// The word is a linked list, and a heap holds the merges that were possible when they were found,
// by rank and then position. So even one endless word takes only n log n.
void Merges::apply(std::span<const Token> tokens, std::vector<std::int64_t>& ids) const {
  struct Link {
    Token token;
    std::int32_t previous;
    std::int32_t next;
  };
  constexpr Token kGone = -1;
  if (tokens.size() >= INT32_MAX) fail("cannot tokenise a word of {} bytes", tokens.size());
  const auto size = static_cast<std::int32_t>(tokens.size());
  std::vector<Link> links(tokens.size());
  for (std::int32_t i = 0; i < size; ++i) links[i] = {tokens[i], i - 1, i + 1};
  const auto rule_at = [&](std::int32_t i) -> const Rule* {
    if (i < 0 || links[i].next >= size) return nullptr;
    const auto found = rules_.find(pair_key(links[i].token, links[links[i].next].token));
    return found == rules_.end() ? nullptr : &found->second;
  };
  using Candidate = std::pair<std::int32_t, std::int32_t>;
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
  const auto consider = [&](std::int32_t i) {
    if (const Rule* rule = rule_at(i)) candidates.emplace(rule->rank, i);
  };
  for (std::int32_t i = 0; i < size; ++i) consider(i);
  while (!candidates.empty()) {
    const auto [rank, i] = candidates.top();
    candidates.pop();
    const Rule* rule = rule_at(i);
    if (rule == nullptr || rule->rank != rank) continue;
    Link& right = links[links[i].next];
    links[i].token = rule->result;
    links[i].next = right.next;
    right.token = kGone;
    if (right.next < size) links[right.next].previous = i;
    consider(links[i].previous);
    consider(i);
  }
  for (std::int32_t i = 0; i < size; i = links[i].next) ids.push_back(links[i].token);
}

}  // namespace shardgrad::detail
