#include "shardgrad/autograd/ops/attention/plan.h"

#include <algorithm>
#include <cmath>

#include "shardgrad/autograd/ops/create.h"
#include "shardgrad/autograd/random/keys.h"

namespace shardgrad::detail {

AttentionPlan AttentionPlan::of(const Dims& q, const Dims& k, const AttentionOptions& options) {
  const std::int64_t reach = options.sliding_window.value_or(INT64_MAX) - 1;
  return {{.batch = q[0],
           .heads = q[1],
           .queries = q[2],
           .keys = k[2],
           .group = k[1] > 0 ? q[1] / k[1] : 1,
           .behind = std::min(reach, q[2]),
           .ahead = options.is_causal ? 0 : std::min(reach, k[2]),
           .scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(q[3]))),
           .dropout = options.dropout_p > 0 ? next_dropout(options.dropout_p) : Recipe()}};
}

void AttentionPlan::confine(const std::vector<std::int64_t>& ids) {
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

  own(std::move(all));
}

AttentionPlan AttentionPlan::part(std::int64_t some_heads, Range some_queries,
                                  Range some_keys) const {
  AttentionPlan plan = *this;
  plan.heads = some_heads;
  plan.queries = some_queries.size();
  plan.keys = some_keys.size();
  const std::int64_t offset = some_queries.begin - some_keys.begin;
  plan.behind = std::clamp(behind - offset, -plan.keys, plan.queries);
  plan.ahead = std::min(ahead + offset, plan.keys);
  if (segments == nullptr) return plan;

  std::vector<Range> all;
  for (const auto& [positions, others] :
       {std::pair(some_queries, some_keys), {some_keys, some_queries}}) {
    const Range among = others;
    const auto within = [among](std::int64_t at) {
      return std::clamp(at, among.begin, among.end) - among.begin;
    };
    for (std::int64_t row = 0; row < batch; ++row) {
      for (const Range segment :
           std::span(segments + row * queries + positions.begin, positions.size())) {
        all.push_back({within(segment.begin), within(segment.end)});
      }
    }
  }
  plan.key_segments = batch * plan.queries;
  plan.own(std::move(all));
  return plan;
}

void AttentionPlan::own(std::vector<Range> all) {
  table = std::make_shared<const std::vector<Range>>(std::move(all));
  segments = table->data();
}

void AttentionPlan::copy_segments_to(Device device) {
  static_assert(sizeof(Range) == 2 * sizeof(std::int64_t));
  if (segments == nullptr) return;
  bounds = from_host(segments, 2 * table->size(), DType::Int64, {std::ssize(*table), 2},
                     {.device = device});
}

}  // namespace shardgrad::detail
