#include "shardgrad/nn/models/layers/attention.h"

#include <algorithm>

#include "shardgrad/autograd/ops/create.h"

namespace shardgrad::detail {

Tensor split_heads(const Tensor& x, std::int64_t heads) {
  return x.reshape({x.size(0), x.size(1), heads, x.size(2) / heads}).transpose(1, 2);
}

std::pair<Tensor, Tensor> KvCache::extend(const Tensor& keys, const Tensor& values,
                                          std::int64_t most) {
  const std::int64_t end = length_ + keys.size(2);
  if (!held_.defined() || end > held_.size(3)) {
    const Tensor larger =
        zeros({2, keys.size(0), keys.size(1), std::max(end + 1, 2 * length_), keys.size(3)},
              {.dtype = keys.dtype(), .device = keys.device()});
    if (length_ > 0) larger.slice(3, 0, length_).copy_(held_.slice(3, 0, length_));
    held_ = larger;
  }
  held_[0].slice(2, length_, end).copy_(keys);
  held_[1].slice(2, length_, end).copy_(values);
  length_ = end;
  const Tensor seen = held_.slice(3, end - std::min(most, end), end);
  return {seen[0], seen[1]};
}

void KvCache::unpack(const Tensor& index) {
  length_ = index.size(1);
  held_ = held_.index_select(3, index.flatten())
              .reshape({2, held_.size(2), index.size(0), length_, held_.size(4)})
              .transpose(1, 2);
}

Tensor attend(const Tensor& queries, const Tensor& keys, const Tensor& values,
              AttentionOptions options, KvCache* cache) {
  options.enable_gqa = true;
  std::pair seen{keys, values};
  if (cache != nullptr && cache->length() == 0) {
    cache->extend(keys, values, 0);
  } else if (cache != nullptr) {
    seen = cache->extend(keys, values, options.sliding_window.value_or(INT64_MAX));
    // These two would line the query up with the first key, and not with the last.
    options.is_causal = false;
    options.sliding_window.reset();
    if (Tensor& mask = options.attn_mask; mask.defined()) mask = mask.slice(3, -seen.first.size(2));
  }
  const Tensor mixed = scaled_dot_product_attention(queries, seen.first, seen.second, options);
  return mixed.transpose(1, 2).flatten(2);
}

}  // namespace shardgrad::detail
