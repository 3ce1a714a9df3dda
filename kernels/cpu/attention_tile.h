#pragma once

#include "shardgrad/kernels/cpu/attention.h"
#include "shardgrad/kernels/cpu/gemm.h"
#include "shardgrad/kernels/cpu/softmax_row.h"
#include "shardgrad/runtime/memory/allocator.h"

namespace shardgrad::detail::cpu {

/// Some queries of one head, and the keys from the first to the last that any of them sees.
///
/// It has a few matrices of [queries, keys], which stay in the cache and are never stored. The
/// first holds the probabilities.
template <class S>
class AttentionTile {
 public:
  static constexpr std::int64_t kQueries = 64;

  /// Calls `work(tile)` for each tile, with `matrices` of them. With `by_key_head`, the tiles that
  /// share a key head come in order, on one thread.
  template <class F>
  static void each(const AttentionCall& call, std::int64_t matrices, bool by_key_head, F work) {
    const Gemm gemm(call.q.span.dtype, call.queries == 1 ? Gemm::Size::Row : Gemm::Size::Small);
    const std::int64_t run = by_key_head ? call.group : 1;
    const std::int64_t keys = std::min(call.keys, kQueries + call.behind + call.ahead);
    const std::int64_t size = std::min(call.queries, kQueries) * keys;
    const auto some_heads = [&](std::int64_t begin, std::int64_t end) {
      const Buffer scratch(Device::cpu(), (matrices + (call.drops() ? 1 : 0)) * size * sizeof(S));
      for (std::int64_t head = begin * run; head < end * run; ++head) {
        for (std::int64_t first = 0; first < call.queries; first += kQueries) {
          work(AttentionTile(call, gemm, head, {first, std::min(first + kQueries, call.queries)},
                             reinterpret_cast<S*>(scratch.data()), matrices));
        }
      }
    };
    parallel_for(call.batch * call.heads / run, run * call.queries * keys, some_heads);
  }

  S* matrix(std::int64_t i) const { return scratch_ + i * queries_.size() * keys_.size(); }

  /// pairs = alpha a bᵀ, or += that, for a by query and b by key.
  void pair(S* pairs, S alpha, const Heads& a, const Heads& b, bool add = false) const {
    gemm_(Product<S>{queries_.size(), keys_.size(), a.width, alpha,
                     Matrix<S>{by_query(a), a.row_stride}, Matrix<S>{by_key(b), b.row_stride}.t(),
                     add, pairs, keys_.size()});
  }

  /// out = alpha pairs b, or += that, for b by key. Nothing if `out` is absent.
  void to_queries(const Heads& out, S alpha, const S* pairs, const Heads& b, bool add) const {
    if (!out) return;
    gemm_(Product<S>{queries_.size(), out.width, keys_.size(), alpha,
                     Matrix<S>{pairs, keys_.size()}, Matrix<S>{by_key(b), b.row_stride}, add,
                     by_query(out), out.row_stride});
  }

  /// out += alpha pairsᵀ a, for a by query. Nothing if `out` is absent.
  void to_keys(const Heads& out, S alpha, const S* pairs, const Heads& a) const {
    if (!out) return;
    gemm_(Product<S>{keys_.size(), out.width, queries_.size(), alpha,
                     Matrix<S>{pairs, keys_.size()}.t(), Matrix<S>{by_query(a), a.row_stride}, true,
                     by_key(out), out.row_stride});
  }

  /// Calls `work(at, count)` for each query, which sees `count` entries from `at` in every matrix.
  /// Its other entries in the `results` become 0.
  template <class F>
  void each_query(std::initializer_list<S*> results, F work) const {
    for (std::int64_t query = queries_.begin; query < queries_.end; ++query) {
      const Range seen = call_.seen_by(batch_, query, keys_);
      const std::int64_t row = (query - queries_.begin) * keys_.size();
      const std::int64_t at = row + seen.begin - keys_.begin;
      work(at, seen.size());
      for (S* result : results) {
        std::fill(result + row, result + at, S(0));
        std::fill(result + at + seen.size(), result + row + keys_.size(), S(0));
      }
    }
  }

  /// Multiplies a query's entries of a matrix by their dropout factors, if there are any.
  void drop(S* pairs, std::int64_t at, std::int64_t count) const {
    if (factors_ == nullptr) return;
    sweep<S>(count, [x = pairs + at, factors = factors_ + at](auto lanes) {
      lanes.store(x, lanes.load(x) * lanes.load(factors));
    });
  }

 private:
  AttentionTile(const AttentionCall& call, const Gemm& gemm, std::int64_t head, Range queries,
                S* scratch, std::int64_t matrices)
      : call_(call),
        gemm_(gemm),
        batch_(head / call.heads),
        head_(head % call.heads),
        queries_(queries),
        keys_(call.seen_by({batch_, batch_ + 1}, queries)),
        scratch_(scratch) {
    if (call.mask) with_element(call.mask.span.dtype, [&]<class M>(M) { trim_keys<M>(); });
    if (call.drops()) factors_ = matrix(matrices);
    S* p = matrix(0);
    pair(p, S(call.scale), call.q, call.k);
    std::int64_t query = queries.begin;
    each_query({p}, [&](std::int64_t at, std::int64_t count) {
      const std::int64_t key = call.seen_by(batch_, query, keys_).begin;
      if (call.mask) {
        with_element(call.mask.span.dtype,
                     [&]<class M>(M) { apply(mask_at<M>(query, key), p + at, count); });
      }
      softmax_row(p + at, count, p + at);
      if (call.drops()) {
        cook_many(call.dropout, call.first_weight(head, query) + key, count, factors_ + at);
      }
      ++query;
    });
  }

  S* by_query(const Heads& x) const {
    return x.span.as<S>() + x.offset(batch_, head_, queries_.begin);
  }
  S* by_key(const Heads& x) const {
    return x.span.as<S>() + x.offset(batch_, head_ / call_.group, keys_.begin);
  }
  template <class M>
  const M* mask_at(std::int64_t query, std::int64_t key) const {
    const Heads& mask = call_.mask;
    return mask.span.as<M>() + mask.offset(batch_, head_, query) + key * mask.column_stride;
  }

  template <class M>
  void apply(const M* entries, S* scores, std::int64_t count) const {
    const std::int64_t stride = call_.mask.column_stride;
    for (std::int64_t i = 0; i < count; ++i) scores[i] = masked(scores[i], entries[i * stride]);
  }

  /// Leaves out the keys at either end that the mask hides from every query, but for one.
  template <class M>
  void trim_keys() {
    const std::int64_t rows = call_.mask.row_stride == 0 ? 1 : queries_.size();
    const auto hidden = [&](std::int64_t key) {
      for (std::int64_t query = queries_.begin; query < queries_.begin + rows; ++query) {
        const S score = masked(S(0), *mask_at<M>(query, key));
        if (score != -std::numeric_limits<S>::infinity()) return false;
      }
      return true;
    };
    while (keys_.size() > 1 && hidden(keys_.end - 1)) --keys_.end;
    while (keys_.size() > 1 && hidden(keys_.begin)) ++keys_.begin;
  }

  const AttentionCall& call_;
  const Gemm& gemm_;
  std::int64_t batch_;
  std::int64_t head_;
  Range queries_;
  Range keys_;
  S* scratch_;
  S* factors_ = nullptr;
};

}  // namespace shardgrad::detail::cpu
