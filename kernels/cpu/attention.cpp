// Attention and its first two derivatives, a tile at a time, by the formulas of `AttentionKernels`.

#include "shardgrad/kernels/cpu/attention.h"
#include "shardgrad/kernels/cpu/attention_tile.h"

namespace shardgrad::detail::cpu {
namespace {

/// Sets a total of so many heads and rows to its `before`, or to zeros.
template <class S>
void start_total(const HeadTotal& total, std::int64_t batch, std::int64_t heads,
                 std::int64_t rows) {
  if (!total || total.before.data == total.span.data) return;
  for (std::int64_t i = 0; i < batch * heads * rows; ++i) {
    const std::int64_t at = total.offset(i / rows / heads, i / rows % heads, i % rows);
    if (total.before.data == nullptr) {
      std::fill_n(total.span.as<S>() + at, total.width, S(0));
    } else {
      std::copy_n(total.before.as<S>() + at, total.width, total.span.as<S>() + at);
    }
  }
}

/// Readies a total by query, and tells whether its first product is to be added.
template <class S>
bool start_by_query(const AttentionShape& shape, const HeadTotal& total) {
  if (total.before.data == nullptr) return false;
  start_total<S>(total, shape.batch, shape.heads, shape.queries);
  return true;
}

/// The same for all three gradients. Those by key are always added to.
template <class S>
bool start_gradients(const AttentionShape& shape, const HeadGradients& out) {
  for (const HeadTotal& total : {out.k, out.v}) {
    start_total<S>(total, shape.batch, shape.heads / shape.group, shape.keys);
  }
  return start_by_query<S>(shape, out.q);
}

/// x = p (x − Σ p x).
template <class S>
void centre_row(std::int64_t count, const S* p, S* x) {
  sweep<S>(count, [=, mean = dot_row(p, x, count)](auto i) {
    i.store(x, i.load(p) * (i.load(x) - mean));
  });
}

/// One query's part of the second derivative: from M∘(G Vᵀ), W and M∘(G Cᵀ) to dS, Z and R.
template <class S>
void bend_row(std::int64_t count, const S* p, S* x, S* w, S* t) {
  const S x_mean = dot_row(p, x, count);
  const S w_mean = dot_row(p, w, count);
  const S sum = row_sum<S>(count, [=](auto i) {
    const auto centred = i.load(x) - x_mean;
    const auto z = i.load(p) * (i.load(w) - w_mean);
    const auto term = z * centred + i.load(p) * i.load(t);
    i.store(x, i.load(p) * centred);
    i.store(w, z);
    i.store(t, term);
    return term;
  });
  sweep<S>(count, [=](auto i) { i.store(t, i.load(t) - i.load(p) * sum); });
}

}  // namespace

AttentionKernels& CpuBackend::attention() {
  static auto* const kernels = new CpuAttention;
  return *kernels;
}

std::int64_t CpuAttention::tile_queries(const AttentionShape& /*shape*/,
                                        std::int64_t /*room*/) const {
  return AttentionTile<float>::kQueries;
}

void CpuAttention::forward(Stream /*stream*/, const AttentionCall& call) {
  with_real(call.q.span.dtype, [&]<class S>(S) {
    AttentionTile<S>::each(call, 1, false, [&](const AttentionTile<S>& tile) {
      S* p = tile.matrix(0);
      tile.each_query({}, [&](std::int64_t at, std::int64_t count) { tile.drop(p, at, count); });
      tile.to_queries(call.out, 1, p, call.v, false);
    });
  });
}

void CpuAttention::backward(Stream /*stream*/, const AttentionCall& call, const Heads& g,
                            const HeadGradients& out) {
  with_real(call.q.span.dtype, [&]<class S>(S) {
    const bool adds = start_gradients<S>(call, out);
    AttentionTile<S>::each(call, 2, true, [&](const AttentionTile<S>& tile) {
      S* p = tile.matrix(0);
      S* x = tile.matrix(1);
      tile.pair(x, 1, g, call.v);
      tile.each_query({x}, [&](std::int64_t at, std::int64_t count) {
        tile.drop(x, at, count);
        centre_row(count, p + at, x + at);
        tile.drop(p, at, count);
      });
      tile.to_queries(out.q, S(call.scale), x, call.k, adds);
      tile.to_keys(out.k, S(call.scale), x, call.q);
      tile.to_keys(out.v, 1, p, g);
    });
  });
}

void CpuAttention::tangent(Stream /*stream*/, const AttentionCall& call,
                           const HeadTangents& tangents, const HeadTotal& out) {
  with_real(call.q.span.dtype, [&]<class S>(S) {
    const bool adds = start_by_query<S>(call, out);
    AttentionTile<S>::each(call, 2, false, [&](const AttentionTile<S>& tile) {
      S* p = tile.matrix(0);
      S* w = tile.matrix(1);
      tile.pair(w, S(call.scale), tangents.q, call.k);
      tile.pair(w, S(call.scale), call.q, tangents.k, true);
      tile.each_query({w}, [&](std::int64_t at, std::int64_t count) {
        centre_row(count, p + at, w + at);
        for (S* factored : {w, p}) tile.drop(factored, at, count);
      });
      tile.to_queries(out, 1, w, call.v, adds);
      tile.to_queries(out, 1, p, tangents.v, true);
    });
  });
}

void CpuAttention::double_backward(Stream /*stream*/, const AttentionCall& call, const Heads& g,
                                   const HeadTangents& tangents, const HeadGradients& out,
                                   const HeadTotal& dg) {
  with_real(call.q.span.dtype, [&]<class S>(S) {
    const S scale = S(call.scale);
    const bool adds_q = start_gradients<S>(call, out);
    const bool adds_g = start_by_query<S>(call, dg);
    AttentionTile<S>::each(call, 4, true, [&](const AttentionTile<S>& tile) {
      S* p = tile.matrix(0);
      S* x = tile.matrix(1);
      S* w = tile.matrix(2);
      S* t = tile.matrix(3);
      tile.pair(x, 1, g, call.v);
      tile.pair(w, scale, tangents.q, call.k);
      tile.pair(w, scale, call.q, tangents.k, true);
      tile.pair(t, 1, g, tangents.v);
      tile.each_query({x, w, t}, [&](std::int64_t at, std::int64_t count) {
        for (S* factored : {x, t}) tile.drop(factored, at, count);
        bend_row(count, p + at, x + at, w + at, t + at);
        for (S* factored : {w, p}) tile.drop(factored, at, count);
      });
      tile.to_queries(out.q, scale, t, call.k, adds_q);
      tile.to_queries(out.q, scale, x, tangents.k, true);
      tile.to_keys(out.k, scale, t, call.q);
      tile.to_keys(out.k, scale, x, tangents.q);
      tile.to_keys(out.v, 1, w, g);
      tile.to_queries(dg, 1, w, call.v, adds_g);
      tile.to_queries(dg, 1, p, tangents.v, true);
    });
  });
}

void CpuAttention::dropout(Stream /*stream*/, const AttentionShape& shape,
                           const AttentionBlock& block, Span out) {
  const Rows rows{block.heads.size() * block.queries.size(), block.keys.size()};
  each_row(out.dtype, rows, [&]<class S>(S, std::int64_t row) {
    const std::int64_t first = shape.first_weight(block.heads.begin + row / block.queries.size(),
                                                  block.queries.begin + row % block.queries.size());
    cook_many(shape.dropout, first + block.keys.begin, rows.width, out.as<S>() + row * rows.width);
  });
}

}  // namespace shardgrad::detail::cpu
