#include "shardgrad/autograd/ops/attention/division.h"

#include <algorithm>
#include <numeric>

namespace shardgrad::detail {
namespace {

/// Runs of the queries that take about the same work.
std::vector<Range> even_runs(const AttentionShape& shape, std::int64_t count) {
  if (count == 1) return {{0, shape.queries}};
  const std::int64_t rows = shape.segments != nullptr ? shape.batch : 1;
  std::vector<std::int64_t> work_before{0};
  for (std::int64_t query = 0; query < shape.queries; ++query) {
    std::int64_t work = 1;
    for (std::int64_t row = 0; row < rows; ++row) {
      work += shape.seen_by(row, query, {0, shape.keys}).size();
    }
    work_before.push_back(work_before.back() + work);
  }
  const auto start = [&](std::int64_t run) {
    return std::lower_bound(work_before.begin(), work_before.end(),
                            work_before.back() * run / count) -
           work_before.begin();
  };
  std::vector<Range> runs(count);
  for (std::int64_t run = 0; run < count; ++run) runs[run] = {start(run), start(run + 1)};
  return runs;
}

Range keys_for(const AttentionShape& shape, Range queries) {
  if (shape.batch == 0 || shape.keys == 0 || queries.size() == 0) return {};
  return shape.seen_by({0, shape.batch}, queries);
}

}  // namespace

std::vector<AttentionPortion> divide_attention(const AttentionShape& shape, std::int64_t key_heads,
                                               int ranks) {
  const std::int64_t lots = std::gcd<std::int64_t>(key_heads, ranks);
  const auto lot_of = [lots](std::int64_t all, std::int64_t lot) {
    return Range{all / lots * lot, all / lots * (lot + 1)};
  };
  std::vector<AttentionPortion> portions;
  for (const Range queries : even_runs(shape, ranks / lots)) {
    for (std::int64_t lot = 0; lot < lots; ++lot) {
      portions.push_back(
          {lot_of(shape.heads, lot), lot_of(key_heads, lot), queries, keys_for(shape, queries)});
    }
  }
  return portions;
}

}  // namespace shardgrad::detail
