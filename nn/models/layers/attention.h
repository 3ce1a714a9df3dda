#pragma once

#include "shardgrad/autograd/ops/attention.h"

namespace shardgrad::detail {

/// From [batch, positions, heads × width] to [batch, heads, positions, width].
Tensor split_heads(const Tensor& x, std::int64_t heads);

/// The keys and values that one block has seen of a text that is being generated.
class KvCache {
 public:
  std::int64_t length() const { return length_; }

  /// Appends positions, and gives the keys and values of all, or of the last `most`.
  std::pair<Tensor, Tensor> extend(const Tensor& keys, const Tensor& values, std::int64_t most);

 private:
  /// [2, batch, heads, room, width]. It doubles when it is full, since a context may be vast.
  Tensor held_;
  std::int64_t length_ = 0;
};

/// Attention of tensors of [batch, heads, positions, width], as [batch, positions, heads × width].
///
/// With a cache, the positions follow those that it holds, and join them. Unless it is empty, they
/// must be one.
Tensor attend(const Tensor& queries, const Tensor& keys, const Tensor& values,
              AttentionOptions options, KvCache* cache = nullptr);

}  // namespace shardgrad::detail
