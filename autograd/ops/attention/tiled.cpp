#include "shardgrad/autograd/ops/attention/tiled.h"

#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/compare.h"
#include "shardgrad/autograd/ops/create.h"
#include "shardgrad/autograd/ops/matmul.h"
#include "shardgrad/autograd/ops/softmax.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/kernels/calls/launch.h"
#include "shardgrad/kernels/interface/backend.h"

namespace shardgrad::detail {
namespace {

using Tile = Tiling::Tile;
enum TileAxis : std::uint8_t { Batch, Head, KeyHead, Query, Key };

constexpr double kHidden = -std::numeric_limits<double>::infinity();

void cut(const AttentionShape& shape, Device device, FunctionRef<void(const Tile&)> visit) {
  const std::int64_t scores = traits(device).tile_elements;
  const std::int64_t most = backend(device).attention().tile_queries(shape, scores);
  for (std::int64_t query = 0; query < shape.queries; query += most) {
    const Range queries{query, std::min(query + most, shape.queries)};
    const std::int64_t keys = shape.seen_by({0, shape.batch}, queries).size();
    // One head, or whole groups of them, or whole batches.
    const std::int64_t room = scores / (queries.size() * keys);
    const std::int64_t heads = room < shape.group ? 1 : room - room % shape.group;
    const std::int64_t batches = std::max<std::int64_t>(room / shape.heads, 1);
    for (std::int64_t batch = 0; batch < shape.batch; batch += batches) {
      const Range rows{batch, std::min(batch + batches, shape.batch)};
      for (std::int64_t head = 0; head < shape.heads; head += heads) {
        const std::int64_t end = std::min(head + heads, shape.heads);
        visit({{rows,
                {head, end},
                {head / shape.group, (end - 1) / shape.group + 1},
                queries,
                shape.seen_by(rows, queries)}});
      }
    }
  }
}

Tensor dropout_factors(const AttentionShape& shape, const Tile& tile, const Tensor& weights) {
  const AttentionBlock block{{tile[Batch].begin * shape.heads + tile[Head].begin,
                              (tile[Batch].end - 1) * shape.heads + tile[Head].end},
                             tile[Query],
                             tile[Key]};
  Array factors = Array::empty(kAttention, weights.shape(), weights.dtype(), weights.device());
  launch(kAttention, {writing(factors)}, [&](const Launch& call) {
    call.backend.attention().dropout(call.stream, shape, block, call[0]);
  });
  return wrap(std::move(factors));
}

Tensor attend(const AttentionPlan& shape, const Tile& tile, const std::vector<Tensor>& windows) {
  const DType dtype = widened(windows[0].dtype());
  const Tensor q = to(windows[0], dtype);
  const Tensor k = to(windows[1], dtype);
  const Tensor v = to(windows[2], dtype);
  // The heads of a group pass for more queries of their key head.
  const std::int64_t stacked = k.size(1) > 0 ? q.size(1) / k.size(1) * q.size(2) : 0;
  const auto product = [&](const Tensor& by_query, const Tensor& by_key) {
    const Tensor rows = reshape(by_query, {q.size(0), k.size(1), stacked, by_query.size(3)});
    return reshape(matmul(rows, by_key), {q.size(0), q.size(1), q.size(2), by_key.size(3)});
  };

  Tensor scores = product(q * shape.scale, transpose(k, 2, 3));
  if (const Tensor& mask = windows[3]; mask.defined()) {
    scores = mask.dtype() == DType::Bool ? where(mask, scores, kHidden) : scores + to(mask, dtype);
  }
  if (shape.behind < shape.queries || shape.ahead < shape.keys || shape.bounds.defined()) {
    const TensorOptions here{.device = q.device()};
    const Tensor queries = unsqueeze(arange(tile[Query].begin, tile[Query].end, 1, here), 1);
    const Tensor keys = arange(tile[Key].begin, tile[Key].end, 1, here);
    Tensor first = queries - shape.behind, end = queries + (shape.ahead + 1);
    if (shape.bounds.defined()) {
      const Tensor own = shape.bounds.slice(0, 0, shape.batch * shape.queries)
                             .reshape({shape.batch, shape.queries, 2})
                             .slice(0, tile[Batch].begin, tile[Batch].end)
                             .slice(1, tile[Query].begin, tile[Query].end)
                             .unsqueeze(1);
      first = maximum(first, own.slice(3, 0, 1));
      end = minimum(end, own.slice(3, 1));
    }
    scores = where(logical_and(keys >= first, keys < end), scores, kHidden);
  }
  const Tensor weights = softmax(scores, -1);
  return product(shape.drops() ? weights * dropout_factors(shape, tile, weights) : weights, v);
}

}  // namespace

Tiling attention_tiling(const AttentionPlan& shape, Device device) {
  const Tiling::Axes by_query{Batch, Head, Query, Tiling::kUncut};
  const Tiling::Axes by_key{Batch, KeyHead, Key, Tiling::kUncut};
  return {kAttention,
          {by_query, by_key, by_key, {Batch, Head, Query, Key}},
          by_query,
          [=](std::size_t /*order*/, FunctionRef<void(const Tile&)> visit) {
            cut(shape, device, visit);
          },
          std::bind_front(attend, shape)};
}

Tensor attend_at_once(const AttentionPlan& shape, const std::vector<Tensor>& operands) {
  const Tile all{{{0, shape.batch},
                  {0, shape.heads},
                  {0, shape.heads / shape.group},
                  {0, shape.queries},
                  {0, shape.keys}}};
  return attend(shape, all, operands);
}

}  // namespace shardgrad::detail
