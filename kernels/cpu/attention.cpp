// Attention and its first two derivatives, a tile at a time. With s the scale, M the dropout
// factors, G the output's cotangent, ∘ the elementwise product and Σ the sum of a row:
//
//     P = softmax(s Q Kᵀ + mask)      O = (P∘M) V
//     X = M∘(G Vᵀ)                    dS = P∘(X − Σ P∘X)
//     dQ = s dS K                     dK = s dSᵀ Q              dV = (P∘M)ᵀ G

#include "shardgrad/kernels/cpu/attention.h"
#include "shardgrad/kernels/cpu/attention_tile.h"

namespace shardgrad::detail {
namespace cpu {

AttentionKernels& CpuBackend::attention() {
  static auto* const kernels = new CpuAttention;
  return *kernels;
}

void CpuAttention::forward(Stream /*stream*/, const AttentionCall& call, const Heads& out) {
  with_real(call.q.span.dtype, [&]<class S>(S) {
    AttentionTile<S>::each(call, 1, false, [&](const AttentionTile<S>& tile) {
      S* p = tile.matrix(0);
      tile.each_query({}, [&](std::int64_t at, std::int64_t count) { tile.drop(p, at, count); });
      tile.to_queries(out, 1, p, call.v);
    });
  });
}

void CpuAttention::backward(Stream /*stream*/, const AttentionCall& call, const Heads& g,
                            const HeadGradients& out) {
  with_real(call.q.span.dtype, [&]<class S>(S) {
    const std::int64_t heads = call.heads / call.group;
    for (const Heads& sum : {out.k, out.v}) {
      for (std::int64_t i = 0; sum && i < call.batch * heads * call.keys; ++i) {
        const std::int64_t head = i / call.keys;
        std::fill_n(sum.span.as<S>() + sum.offset(head / heads, head % heads, i % call.keys),
                    sum.width, S(0));
      }
    }
    AttentionTile<S>::each(call, 2, true, [&](const AttentionTile<S>& tile) {
      S* p = tile.matrix(0);
      S* x = tile.matrix(1);
      tile.pair(x, 1, g, call.v);
      tile.each_query({x}, [&](std::int64_t at, std::int64_t count) {
        tile.drop(x, at, count);
        sweep<S>(count, [ps = p + at, xs = x + at, mean = dot_row(p + at, x + at, count)](auto i) {
          i.store(xs, i.load(ps) * (i.load(xs) - mean));
        });
        tile.drop(p, at, count);
      });
      tile.to_queries(out.q, S(call.scale), x, call.k);
      tile.to_keys(out.k, S(call.scale), x, call.q);
      tile.to_keys(out.v, 1, p, g);
    });
  });
}

void CpuAttention::dropout(Stream /*stream*/, const AttentionShape& shape,
                           const AttentionBlock& block, Span out) {
  const Rows rows{block.heads.size() * block.queries.size(), block.keys.size()};
  each_row(out.dtype, rows, [&]<class S>(S, std::int64_t row) {
    const std::int64_t first = shape.first_weight(block.heads.begin + row / block.queries.size(),
                                                  block.queries.begin + row % block.queries.size());
    cook_run(shape.dropout, first + block.keys.begin, rows.width, out.as<S>() + row * rows.width);
  });
}

namespace {

/// One query's part of the second derivative: from X, W and M∘(G Cᵀ) to dS, Z and R.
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
}  // namespace cpu

// For cotangents A, B and C of dQ, dK and dV:
//
//     W = s (A Kᵀ + Q Bᵀ)                       Z = P∘(W − Σ P∘W)
//     T = Z∘(X − Σ P∘X) + P∘M∘(G Cᵀ)            R = T − P Σ T
//
// and the gradients of Q, K, V and G are
//
//     s (R K + dS B)      s (Rᵀ Q + dSᵀ A)      (Z∘M)ᵀ G      (Z∘M) V + (P∘M) C
void attention_double_backward(const AttentionCall& call, const Heads& g,
                               const HeadGradients& cotangents, const HeadGradients& out,
                               const Heads& dg) {
  with_real(call.q.span.dtype, [&]<class S>(S) {
    const S scale = S(call.scale);
    cpu::AttentionTile<S>::each(call, 4, true, [&](const cpu::AttentionTile<S>& tile) {
      S* p = tile.matrix(0);
      S* x = tile.matrix(1);
      S* w = tile.matrix(2);
      S* t = tile.matrix(3);
      tile.pair(x, 1, g, call.v);
      tile.pair(w, scale, cotangents.q, call.k);
      tile.pair(w, scale, call.q, cotangents.k, true);
      tile.pair(t, 1, g, cotangents.v);
      tile.each_query({x, w, t}, [&](std::int64_t at, std::int64_t count) {
        for (S* factored : {x, t}) tile.drop(factored, at, count);
        cpu::bend_row(count, p + at, x + at, w + at, t + at);
        for (S* factored : {w, p}) tile.drop(factored, at, count);
      });
      tile.to_queries(out.q, scale, t, call.k);
      tile.to_queries(out.q, scale, x, cotangents.k, true);
      tile.to_keys(out.k, scale, t, call.q);
      tile.to_keys(out.k, scale, x, cotangents.q);
      tile.to_keys(out.v, 1, w, g);
      tile.to_queries(dg, 1, w, call.v);
      tile.to_queries(dg, 1, p, cotangents.v, true);
    });
  });
}

}  // namespace shardgrad::detail
