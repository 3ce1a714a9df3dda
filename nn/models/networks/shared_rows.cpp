#include "shardgrad/nn/models/networks/shared_rows.h"

#include "shardgrad/autograd/collectives/exchange.h"

namespace shardgrad::detail {

SharedRows SharedRows::join(const char* op, const Ranks& team, const Tensor& input,
                            const std::vector<Tensor*>& tensors) {
  if (team.size() == 1) return {{}, input.size(1), {0, input.size(1)}};
  const Peers peers = Peers::repeating(team);
  Digest given;
  for (const Tensor* tensor : tensors) given.add(tensor->defined() ? 1 + tensor->size(0) : 0);
  Meeting meeting = peers.among(Meeting(op));
  meeting.with("batch", static_cast<double>(input.size(0)))
      .with("which arguments are given", given);
  std::vector<std::int64_t> lengths;
  for (const auto& told : peers.gather_numbers(meeting, {input.size(1)})) {
    lengths.push_back(told[0]);
  }
  const std::vector<Range> runs = runs_of_lengths(lengths);

  std::vector<Tensor> parts;
  std::vector<Passage> passages;
  for (const Tensor* tensor : tensors) {
    if (!tensor->defined()) continue;
    parts.push_back(*tensor);
    Passage& passage = passages.emplace_back();
    for (const Range run : runs) {
      passage.from.push_back({{0, tensor->size(0)}, run});
      passage.to.push_back({{0, tensor->size(0)}, {0, runs.back().end}});
    }
  }
  parts = exchange(peers, Meeting(op), parts, passages);
  for (auto whole = parts.begin(); Tensor * tensor : tensors) {
    if (tensor->defined()) *tensor = *whole++;
  }
  return {team, runs.back().end, runs[team.rank()]};
}

}  // namespace shardgrad::detail
