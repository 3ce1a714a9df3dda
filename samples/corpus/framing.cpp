#include "corpus/framing.h"

#include <algorithm>

#include "text/unicode.h"

namespace samples {

Framing::Framing(sg::models::Tokenizer tokenizer, bool repeats)
    : tokenizer_(std::move(tokenizer)), repeats_(repeats) {
  const Ids framed = tokenizer_.encode("a");
  const Ids bare = tokenizer_.encode("a", kBare);
  const auto text = std::search(framed.begin(), framed.end(), bare.begin(), bare.end());
  opening_.assign(framed.begin(), text);
  if (text != framed.end()) closing_.assign(text + std::ssize(bare), framed.end());
}

Ids Framing::opened(const Ids& ids) const {
  const auto is_text = [&](std::int64_t id) { return !trimmed(tokenizer_.decode({id})).empty(); };
  const auto start = std::find_if(ids.begin(), ids.end(), is_text);
  const bool has_it =
      std::mismatch(opening_.begin(), opening_.end(), start, ids.end()).first == opening_.end();
  Ids all = has_it && !repeats_ ? Ids() : opening_;
  all.insert(all.end(), ids.begin(), ids.end());
  return all;
}

Ids Framing::closing_after(const Ids& ids) const {
  const Ids end = without_last_space(ids);
  const bool has_it =
      std::mismatch(closing_.rbegin(), closing_.rend(), end.rbegin(), end.rend()).first ==
      closing_.rend();
  return has_it && !repeats_ ? Ids() : closing_;
}

Ids Framing::encode(std::string_view text) const {
  const Ids bare = tokenizer_.encode(text, kBare);
  Ids all = opened(bare);
  for (const std::int64_t id : closing_after(bare)) all.push_back(id);
  return all;
}

Ids Framing::without_last_space(Ids ids) const {
  while (!ids.empty() && trimmed(tokenizer_.decode({ids.back()})).empty()) ids.pop_back();
  return ids;
}

}  // namespace samples
