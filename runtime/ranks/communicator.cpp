#include "shardgrad/runtime/ranks/communicator.h"

#include <algorithm>

#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

/// "rank 2", or "ranks 0, 2-5", for ranks in ascending order.
std::string name_ranks(std::span<const int> ranks) {
  std::string out = ranks.size() == 1 ? "rank " : "ranks ";
  for (std::size_t first = 0; first < ranks.size();) {
    std::size_t last = first;
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    out += text("{}{}", first == 0 ? "" : ", ", ranks[first]);
    if (last > first) out += text("-{}", ranks[last]);
    first = last + 1;
  }
  return out;
}

}  // namespace

std::string list_by_rank(std::span<const std::string> texts) {
  std::string out;
  for (auto first = texts.begin(); first != texts.end(); ++first) {
    if (first->empty() || std::find(texts.begin(), first, *first) != first) continue;
    std::vector<int> ranks;
    for (std::size_t rank = 0; rank < texts.size(); ++rank) {
      if (texts[rank] == *first) ranks.push_back(static_cast<int>(rank));
    }
    out += text("\n  {}: ", name_ranks(ranks));
    // A text may hold such a list itself.
    for (const char c : *first) out += c == '\n' ? std::string("\n  ") : std::string(1, c);
  }
  return out;
}

}  // namespace shardgrad::detail
