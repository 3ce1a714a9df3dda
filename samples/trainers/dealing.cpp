#include "trainers/dealing.h"

#include <algorithm>
#include <queue>

#include "job/job.h"

namespace samples {

std::vector<RowNumbers> deal(const RowNumbers& rows, std::span<const std::int64_t> costs,
                             std::int64_t hands) {
  std::vector<RowNumbers> dealt(std::min(hands, std::ssize(rows)));
  const auto costs_more = [&](std::int64_t a, std::int64_t b) { return costs[a] > costs[b]; };
  RowNumbers order = rows;
  std::stable_sort(order.begin(), order.end(), costs_more);
  if (order.empty() || !costs_more(order.front(), order.back())) {
    for (std::int64_t hand = 0; hand < std::ssize(dealt); ++hand) {
      const Share run = share_of({0, std::ssize(rows)}, hand, hands);
      dealt[hand].assign(rows.begin() + run.first, rows.begin() + run.first + run.count);
    }
    return dealt;
  }
  // The dearest row that is left goes to the lightest hand.
  using Load = std::pair<std::int64_t, std::size_t>;
  std::priority_queue<Load, std::vector<Load>, std::greater<>> loads;
  for (std::size_t hand = 0; hand < dealt.size(); ++hand) loads.emplace(0, hand);
  for (const std::int64_t row : order) {
    const auto [load, hand] = loads.top();
    loads.pop();
    dealt[hand].push_back(row);
    loads.emplace(load + costs[row], hand);
  }
  for (RowNumbers& hand : dealt) std::sort(hand.begin(), hand.end());
  return dealt;
}

}  // namespace samples
