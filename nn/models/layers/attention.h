#pragma once

#include "shardgrad/autograd/ops/attention.h"

namespace shardgrad::detail {

/// From [batch, positions, heads × width] to [batch, heads, positions, width].
Tensor split_heads(const Tensor& x, std::int64_t heads);

/// The keys and values that one block has seen of the texts that are being generated.
class KvCache {
 public:
  std::int64_t length() const { return length_; }

  /// Appends positions, and gives the keys and values of all, or of the last `most`.
  std::pair<Tensor, Tensor> extend(const Tensor& keys, const Tensor& values, std::int64_t most);
  /// Makes a batch of its one row, with the positions that an index of [batch, positions] names.
  void unpack(const Tensor& index);
  /// Keeps only these rows of the batch.
  void keep(const Tensor& rows) { held_ = held_.index_select(1, rows); }

 private:
  /// [2, batch, heads, room, width]. It doubles when it is full, since a context may be vast.
  Tensor held_;
  std::int64_t length_ = 0;
};

/// Attention of tensors of [batch, heads, positions, width], as [batch, positions, heads × width].
///
/// With a cache, the positions follow those that it holds, and join them. Unless it is empty, they
/// must be one, and a mask covers the cache too.
Tensor attend(const Tensor& queries, const Tensor& keys, const Tensor& values,
              AttentionOptions options, KvCache* cache = nullptr);

}  // namespace shardgrad::detail
