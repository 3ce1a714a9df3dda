#pragma once

#include <algorithm>
#include <limits>

#include "shardgrad/kernels/interface/backend.h"

/// What the attention kernels of every device are told, and the rules that they share.
namespace shardgrad::detail {

/// [batch, heads, rows, width]. The last stride is 1, except in a mask.
struct Heads {
  Span span;
  std::int64_t width = 0;
  std::int64_t batch_stride = 0, head_stride = 0, row_stride = 0, column_stride = 1;

  explicit operator bool() const { return span.data != nullptr; }
  /// Where a row starts, in elements.
  constexpr std::int64_t offset(std::int64_t batch, std::int64_t head, std::int64_t row) const {
    return batch * batch_stride + head * head_stride + row * row_stride;
  }
};

/// Attention apart from its operands. No size is 0.
struct AttentionShape {
  std::int64_t batch = 0, heads = 0, queries = 0, keys = 0;
  /// How many query heads in a row share a key head.
  std::int64_t group = 1;
  /// Query i sees the keys from i − `behind` to i + `ahead`. An offset of the queries moves both.
  std::int64_t behind = 0, ahead = 0;
  double scale = 1;
  /// The factors of the weights of [batch, heads, queries, keys]. A constant stands for no dropout.
  Recipe dropout{};
  /// Null, or for each position of [batch, queries] the keys of the segment that it lies in, and
  /// sees no further than. It is in the host's memory.
  const Range* segments = nullptr;
  /// From this entry on, it has the queries of the segment of each of [batch, keys]. If those are
  /// the same positions, one table does for both.
  std::int64_t key_segments = 0;

  constexpr bool drops() const { return dropout.kind != Recipe::Kind::Constant; }

  /// Those among some keys that a query sees. Neither end falls from one query to the next.
  constexpr Range seen_by(std::int64_t row, std::int64_t query, Range among) const {
    const Range own = segments != nullptr ? segments[row * queries + query] : among;
    const std::int64_t first = std::max(query - behind, own.begin);
    const std::int64_t begin = std::min(std::max(first, among.begin), among.end);
    return {begin, std::max(std::min(std::min(query + ahead + 1, own.end), among.end), begin)};
  }
  /// The keys that some queries see in some rows of the batch, or if there are none the last, so
  /// that no block is empty.
  constexpr Range seen_by(Range rows, Range some) const {
    Range seen{keys - 1, 0};
    for (std::int64_t row = rows.begin; row < rows.end; ++row) {
      seen = {std::min(seen.begin, seen_by(row, some.begin, {0, keys}).begin),
              std::max(seen.end, seen_by(row, some.end - 1, {0, keys}).end)};
      if (segments == nullptr) break;
    }
    return seen;
  }
  /// The index in `dropout` of a query's first key. Heads count on from one batch to the next.
  constexpr std::int64_t first_weight(std::int64_t head, std::int64_t query) const {
    return (head * queries + query) * keys;
  }
};

/// Some of the weights. Heads count on from one batch to the next.
struct AttentionBlock {
  Range heads, queries, keys;
};

/// dropout(softmax(scale q kᵀ + mask)) v. The mask may be absent, bool or of any floating type.
struct AttentionCall : AttentionShape {
  Heads q, k, v, mask;
  /// What `forward` writes. `backward` gets it where `reads_output`.
  Heads out;
  /// A copy of the segments in the device's memory.
  const Range* device_segments = nullptr;

  /// The call as the device's own code must see it.
  AttentionCall on_device() const {
    AttentionCall call = *this;
    call.segments = device_segments;
    return call;
  }
};

/// The tangents of q, k and v, or the cotangents of their gradients.
struct HeadTangents {
  Heads q, k, v;
};

/// A `Total` of heads: they become `before`, which has the same strides, plus a kernel's result.
struct HeadTotal : Heads {
  Span before{};
};

/// The gradients of q, k and v, each of which may be absent.
struct HeadGradients {
  HeadTotal q, k, v;
};

/// A score, once an entry of the mask has had its say.
template <class S, class Entry>
SHARDGRAD_PORTABLE S masked(S score, Entry entry) {
  if constexpr (std::is_same_v<Entry, bool>) {
    return entry ? score : -std::numeric_limits<S>::infinity();
  } else {
    return score + convert<S>(entry);
  }
}

/// A back end's kernels for attention. With s the scale, M the dropout factors, G the output's
/// cotangent, ∘ the elementwise product and Σ the sum of a row:
///
///     P = softmax(s Q Kᵀ + mask)      O = (P∘M) V
///     X = M∘(G Vᵀ) − D                D = Σ P∘M∘(G Vᵀ) = Σ G∘O      dS = P∘X
///     dQ = s dS K                     dK = s dSᵀ Q                  dV = (P∘M)ᵀ G
///
/// For tangents A, B and C in Q, K and V, the output's tangent is Ḡ:
///
///     W = s (A Kᵀ + Q Bᵀ)             E = Σ P∘W                     Z = P∘(W − E)
///     Ḡ = (Z∘M) V + (P∘M) C
///
/// If the tangents are cotangents of dQ, dK and dV, then Ḡ is G's gradient, and the others are:
///
///     R = Z∘X + P∘(M∘(G Cᵀ) − F)      F = Σ G∘Ḡ, with which Σ R = 0
///     Q̄ = s (R K + dS B)              K̄ = s (Rᵀ Q + dSᵀ A)          V̄ = (Z∘M)ᵀ G
class AttentionKernels {
 public:
  virtual ~AttentionKernels() = default;

  /// Whether `backward` needs the output of this call, which a graph must then keep.
  virtual bool reads_output(const AttentionCall& /*call*/) const { return false; }
  /// How many queries a tile should have, in a derivative that has no kernel. There is room for
  /// about so many scores in a tile.
  virtual std::int64_t tile_queries(const AttentionShape& shape, std::int64_t room) const = 0;

  /// O.
  virtual void forward(Stream stream, const AttentionCall& call) = 0;
  /// dQ, dK and dV.
  virtual void backward(Stream stream, const AttentionCall& call, const Heads& g,
                        const HeadGradients& out) = 0;
  /// Ḡ.
  virtual void tangent(Stream stream, const AttentionCall& call, const HeadTangents& tangents,
                       const HeadTotal& out) = 0;
  /// Q̄, K̄ and V̄, and Ḡ unless `dg` is absent.
  virtual void double_backward(Stream stream, const AttentionCall& call, const Heads& g,
                               const HeadTangents& tangents, const HeadGradients& out,
                               const HeadTotal& dg) = 0;
  /// The factors by which dropout multiplies a block of the weights, as float32 or float64.
  virtual void dropout(Stream stream, const AttentionShape& shape, const AttentionBlock& block,
                       Span out) = 0;
};

}  // namespace shardgrad::detail
