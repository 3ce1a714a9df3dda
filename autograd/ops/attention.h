#pragma once

#include "shardgrad/autograd/ranks.h"

namespace shardgrad {

/// Options of `scaled_dot_product_attention`.
struct AttentionOptions {
  /// Broadcasts to [..., queries, keys]. Bools say which pairs take part; numbers are added.
  Tensor attn_mask{};
  /// The probability of dropping each attention weight.
  double dropout_p = 0;
  /// Whether query i sees only keys 0 to i.
  bool is_causal = false;
  /// What scores are multiplied by; by default 1 / √width.
  std::optional<double> scale{};
  /// Whether the key and the value may have fewer heads than the query, in the dimension before the
  /// positions. Query head h then uses their head h / (query heads / their heads).
  bool enable_gqa = false;
  /// If given, query i sees only the keys that lie less than this far from key i.
  std::optional<std::int64_t> sliding_window{};
  /// int64 of [..., positions], which broadcasts to the dimensions before the heads. Neighbours
  /// with equal ids make up a segment, and a query sees only the keys of its own. What is hidden so
  /// takes no time. The host reads the ids, so on a GPU it is best to leave them on the CPU.
  Tensor segment_ids{};
  /// The team that shares the sequence. Each of its ranks passes a run of the positions, of any
  /// length, in the team's order, and gets that run of the result. So too for the segment ids, and
  /// for the keys of a mask, which broadcasts to [..., all queries, this rank's keys].
  Ranks across{};
};

/// softmax(scale query keyᵀ) value, for tensors of [..., positions, width]. A query that sees no
/// key gives zeros. With any options and at every order of derivative, the scores are never all
/// held, so memory is linear in the number of positions.
///
/// The result lies in memory as the query does. So if heads were split off by a transpose, joining
/// them again copies nothing.
Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options = {});

}  // namespace shardgrad
