#include "shardgrad/autograd/ops/attention/plan.h"

#include <algorithm>

#include "shardgrad/autograd/ops/create.h"

namespace shardgrad::detail {

void AttentionPlan::confine(const Tensor& segment_ids, Device device) {
  const std::vector<std::int64_t> ids = segment_ids.to_vector<std::int64_t>();
  std::vector<Range> all;
  all.reserve(ids.size());
  std::int64_t longest = 1;
  for (auto first = ids.begin(); first != ids.end();) {
    const std::int64_t begin = (first - ids.begin()) % queries;
    const auto is_other = [id = *first](std::int64_t next) { return next != id; };
    const std::int64_t size = std::find_if(first, first + (queries - begin), is_other) - first;
    all.insert(all.end(), size, {begin, begin + size});
    longest = std::max(longest, size);
    first += size;
  }
  if (all.empty()) return;
  // The kernels size their scratch by these two.
  behind = std::min(behind, longest - 1);
  ahead = std::min(ahead, longest - 1);

  static_assert(sizeof(Range) == 2 * sizeof(std::int64_t));
  table = std::make_shared<const std::vector<Range>>(std::move(all));
  segments = table->data();
  bounds =
      from_host(segments, 2 * ids.size(), DType::Int64, {batch, queries, 2}, {.device = device});
}

}  // namespace shardgrad::detail
