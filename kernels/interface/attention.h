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
  /// Query i sees the keys from i − `behind` to i + `ahead`.
  std::int64_t behind = 0, ahead = 0;
  double scale = 1;
  /// The factors of the weights of [batch, heads, queries, keys]. A constant stands for no dropout.
  Recipe dropout{};

  constexpr bool drops() const { return dropout.kind != Recipe::Kind::Constant; }

  /// Those among some keys that a query sees.
  constexpr Range seen_by(std::int64_t query, Range among) const {
    const std::int64_t begin = std::min(std::max(query - behind, among.begin), among.end);
    return {begin, std::max(std::min(query + ahead + 1, among.end), begin)};
  }
  /// The keys that some queries see, or if there are none the last, so that no block is empty.
  constexpr Range seen_by(Range some) const {
    return {std::min(seen_by(some.begin, {0, keys}).begin, keys - 1),
            seen_by(some.end - 1, {0, keys}).end};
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
};

/// The gradients of q, k and v, each of which may be absent.
struct HeadGradients {
  Heads q, k, v;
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

/// A back end's kernels for attention.
class AttentionKernels {
 public:
  virtual ~AttentionKernels() = default;

  virtual void forward(Stream stream, const AttentionCall& call, const Heads& out) = 0;
  /// Overwrites the gradients for the cotangent `g` of the output.
  virtual void backward(Stream stream, const AttentionCall& call, const Heads& g,
                        const HeadGradients& out) = 0;
  /// The factors by which dropout multiplies a block of the weights, as float32 or float64.
  virtual void dropout(Stream stream, const AttentionShape& shape, const AttentionBlock& block,
                       Span out) = 0;
};

/// The derivative of `backward` on the CPU: from cotangents of its three gradients to
/// those of q, k, v and `g`. It adds to those of k and v. Other devices have no such kernel.
void attention_double_backward(const AttentionCall& call, const Heads& g,
                               const HeadGradients& cotangents, const HeadGradients& out,
                               const Heads& dg);

}  // namespace shardgrad::detail
