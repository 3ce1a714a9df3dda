// Attention for a tile of queries at a time. A tile's scores stay in the cache and are never
// stored, and under a causal mask the keys beyond its last query are skipped.

#include "shardgrad/kernels/cpu/cpu_backend.h"
#include "shardgrad/kernels/cpu/gemm.h"
#include "shardgrad/kernels/cpu/softmax_row.h"
#include "shardgrad/runtime/allocator.h"

namespace shardgrad::detail::cpu {
namespace {

constexpr std::int64_t kTile = 64;

/// Some queries of one head, with the keys that they can see.
template <class S>
struct Tile {
  const AttentionCall& call;
  std::int64_t head;
  std::int64_t first;
  std::int64_t queries;
  std::int64_t keys;

  S* row(const Heads& x, std::int64_t i) const {
    return x.span.as<S>() + head / call.heads * x.batch_stride + head % call.heads * x.head_stride +
           i * x.row_stride;
  }
  Matrix<S> by_query(const Heads& x) const { return {row(x, first), x.row_stride}; }
  Matrix<S> by_key(const Heads& x) const { return {row(x, 0), x.row_stride}; }
  std::int64_t visible(std::int64_t i) const {
    return call.causal ? std::min(keys, first + i + 1) : keys;
  }
};

/// Calls `work(gemm, tile, scratch)` with the tile's probabilities in the first of two matrices.
/// A head's tiles come in order, on one thread.
template <class S, class F>
void each_tile(const AttentionCall& call, F work) {
  const Gemm gemm(std::is_same_v<S, float>);
  const std::int64_t cost = call.queries * call.keys;
  parallel_for(call.batch * call.heads, cost, [&](std::int64_t begin, std::int64_t end) {
    const Buffer scratch(Device::cpu(), 2 * kTile * call.keys * sizeof(S));
    S* scores = reinterpret_cast<S*>(scratch.data());
    for (std::int64_t head = begin; head < end; ++head) {
      for (std::int64_t first = 0; first < call.queries; first += kTile) {
        const std::int64_t queries = std::min(kTile, call.queries - first);
        const std::int64_t keys = call.causal ? std::min(call.keys, first + queries) : call.keys;
        const Tile<S> tile{call, head, first, queries, keys};
        gemm(queries, keys, call.width, S(call.scale), tile.by_query(call.q),
             tile.by_key(call.k).t(), false, scores, keys);
        for (std::int64_t i = 0; i < queries; ++i) {
          S* row = scores + i * keys;
          softmax_row(row, tile.visible(i), row);
          std::fill(row + tile.visible(i), row + keys, S(0));
        }
        work(gemm, tile, scores);
      }
    }
  });
}

}  // namespace

void CpuBackend::attention(Stream /*stream*/, const AttentionCall& call) {
  with_real(call.q.span.dtype, [&]<class S>(S) {
    each_tile<S>(call, [&](const Gemm& gemm, const Tile<S>& tile, S* p) {
      gemm(tile.queries, call.width, tile.keys, S(1), Matrix<S>{p, tile.keys}, tile.by_key(call.v),
           false, tile.row(call.out, tile.first), call.out.row_stride);
    });
  });
}

// With p the probabilities: ds = p (g vᵀ − g·out), dq = scale ds k, dk = scale dsᵀ q, dv = pᵀ g.
void CpuBackend::attention_backward(Stream /*stream*/, const AttentionCall& call, const Heads& g,
                                    const Heads& dq, const Heads& dk, const Heads& dv) {
  with_real(call.q.span.dtype, [&]<class S>(S) {
    each_tile<S>(call, [&](const Gemm& gemm, const Tile<S>& tile, S* p) {
      for (std::int64_t key = 0; tile.first == 0 && key < call.keys; ++key) {
        std::fill_n(tile.row(dk, key), call.width, S(0));
        std::fill_n(tile.row(dv, key), call.width, S(0));
      }
      S* ds = p + tile.queries * tile.keys;
      gemm(tile.queries, tile.keys, call.width, S(1), tile.by_query(g), tile.by_key(call.v).t(),
           false, ds, tile.keys);
      for (std::int64_t i = 0; i < tile.queries; ++i) {
        S* p_row = p + i * tile.keys;
        S* ds_row = ds + i * tile.keys;
        const S mean =
            dot_row(tile.row(g, tile.first + i), tile.row(call.out, tile.first + i), call.width);
        sweep<S>(tile.visible(i),
                 [=](auto at) { at.store(ds_row, at.load(p_row) * (at.load(ds_row) - mean)); });
        std::fill(ds_row + tile.visible(i), ds_row + tile.keys, S(0));
      }
      const Matrix<S> scores{ds, tile.keys};
      gemm(tile.queries, call.width, tile.keys, S(call.scale), scores, tile.by_key(call.k), false,
           tile.row(dq, tile.first), dq.row_stride);
      gemm(tile.keys, call.width, tile.queries, S(call.scale), scores.t(), tile.by_query(call.q),
           true, tile.row(dk, 0), dk.row_stride);
      gemm(tile.keys, call.width, tile.queries, S(1), Matrix<S>{p, tile.keys}.t(), tile.by_query(g),
           true, tile.row(dv, 0), dv.row_stride);
    });
  });
}

}  // namespace shardgrad::detail::cpu
