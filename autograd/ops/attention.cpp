// Checks attention's arguments, and brings them into the one form that attention/ works on.

#include "shardgrad/autograd/ops/attention.h"

#include <numeric>
#include "shardgrad/autograd/forward/level.h"
#include "shardgrad/autograd/ops/attention/across.h"
#include "shardgrad/autograd/ops/attention/fused.h"
#include "shardgrad/autograd/ops/rearrange.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/kernels/calls/launch.h"
#include "shardgrad/runtime/memory/external.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

namespace {

/// The dimensions before the heads.
Dims batch_of(const Dims& shape) {
  return subshape(shape, 0, std::max<std::size_t>(shape.size(), 3) - 3);
}

/// A size that counts from the end, or 1 if there is no such dimension.
std::int64_t size_or_one(const Tensor& x, std::int64_t dim) {
  return x.dim() >= -dim ? x.size(dim) : 1;
}

Dims followed_by(Dims shape, const Dims& more) {
  for (const std::int64_t size : more) shape.push_back(size);
  return shape;
}

/// x broadcast to [batch..., heads, rows, columns], with the batch as one dimension.
Tensor by_heads(const Tensor& x, const Dims& batch, std::int64_t heads) {
  const Dims last{heads, size_or_one(x, -2), size_or_one(x, -1)};
  return reshape(expand(x, followed_by(batch, last)), followed_by(count(batch), last));
}

/// The same for a mask, which stays as small as it is.
Tensor mask_by_heads(const Tensor& mask, const Dims& batch) {
  return by_heads(mask, count(batch_of(mask.shape())) == 1 ? batch_of(mask.shape()) : batch,
                  size_or_one(mask, -3));
}

/// A constant mask without its repeats. A program may fill one that is added to the scores again
/// before the backward pass, so a graph gets a copy, unless that would outweigh the operands. A
/// write is then an error, which cannot be noticed in the host's memory.
Tensor constant_mask(const Tensor& mask, std::span<const Tensor> operands) {
  const Tensor distinct = wrap(array_of(kAttention, mask).unexpanded());
  std::int64_t room = 0;
  bool recorded = false;
  for (const Tensor& x : operands) {
    room += x.numel();
    recorded = recorded || is_differentiated(x);
  }
  const bool copies =
      recorded && is_floating(mask.dtype()) &&
      (distinct.numel() <= room || is_external(*array_of(kAttention, mask).storage));
  return copies ? clone(distinct) : distinct;
}

/// The numbers of query heads and of key heads.
std::pair<std::int64_t, std::int64_t> count_heads(const Tensor& query, const Tensor& key,
                                                  const Tensor& value, bool grouped) {
  const std::int64_t heads = size_or_one(query, -3);
  const std::int64_t key_heads =
      broadcast_shapes(kAttention, size_or_one(key, -3), size_or_one(value, -3))[0];
  if (heads == 1 || heads == key_heads) return {key_heads, key_heads};
  if (key_heads == 1) return {heads, std::min<std::int64_t>(heads, 1)};
  const bool divides = key_heads > 0 && key_heads < heads && heads % key_heads == 0;
  if (!grouped || !divides) {
    fail("{}: a query of {} has {} heads, and a key of {} and a value of {} have {}{}", kAttention,
         query.shape(), heads, key.shape(), value.shape(), key_heads,
         divides   ? "; to share them, pass {.enable_gqa = true}"
         : grouped ? ", which does not divide that"
                   : "");
  }
  return {heads, key_heads};
}

void check_operands(const Tensor& query, const Tensor& key, const Tensor& value) {
  for (const Tensor& x : {query, key, value}) {
    if (floating_array_of(kAttention, x).rank() < 2 || x.dtype() != query.dtype()) {
      fail("{}: needs {} tensors of [..., positions, width], not {} of {}", kAttention,
           query.dtype(), x.dtype(), x.shape());
    }
  }
  if (query.size(-1) != key.size(-1) || key.size(-2) != value.size(-2)) {
    fail("{}: a query of {}, a key of {} and a value of {} do not fit together", kAttention,
         query.shape(), key.shape(), value.shape());
  }
}

void check_options(const AttentionOptions& options, const Dims& scores) {
  if (const Tensor& mask = options.attn_mask; mask.defined()) {
    if (!broadcasts_to(mask.shape(), scores)) {
      fail("{}: a mask of {} does not broadcast to scores of {}", kAttention, mask.shape(), scores);
    }
    if (mask.dtype() == DType::Int64) {
      fail("{}: the mask is int64, not bool or floating", kAttention);
    }
  }
  if (!(options.dropout_p >= 0 && options.dropout_p <= 1)) {
    fail("{}: the dropout probability {} is not between 0 and 1", kAttention, options.dropout_p);
  }
  if (options.sliding_window.value_or(1) < 1) {
    fail("{}: a sliding window of {} shows no key; leave it out to show all", kAttention,
         *options.sliding_window);
  }
}

/// The ids of [batch..., positions].
std::vector<std::int64_t> segments_by_row(const Tensor& ids, const Dims& batch,
                                          std::int64_t queries, std::int64_t keys) {
  if (!ids.defined()) return {};
  if (queries != keys) {
    fail("{}: segments need as many keys as queries, not {} and {}", kAttention, keys, queries);
  }
  const Dims all = followed_by(batch.empty() ? Dims{1} : batch, queries);
  if (ids.dtype() != DType::Int64 || ids.dim() < 1 || ids.size(-1) != queries ||
      !broadcasts_to(ids.shape(), all)) {
    fail("{}: the segment ids are {} of {}, and must be int64 of {}", kAttention, ids.dtype(),
         ids.shape(), all);
  }
  return expand(ids, all).to_vector<std::int64_t>();
}

Tensor attend_here(const std::vector<Tensor>& operands,
                   const std::vector<std::int64_t>& segment_ids, const AttentionOptions& options,
                   bool by_position) {
  AttentionPlan plan = AttentionPlan::of(operands[0].shape(), operands[1].shape(), options);
  plan.confine(segment_ids);
  return fused_attention({plan, by_position}, operands);
}

Tensor checked_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                         const AttentionOptions& options) {
  check_operands(query, key, value);
  const std::int64_t of_key = size_or_one(key, -3), of_value = size_or_one(value, -3);
  if (options.enable_gqa && of_key != of_value && std::min(of_key, of_value) > 1) {
    count_heads(query, key, key, true);
    count_heads(query, value, value, true);
    const std::int64_t common = std::lcm(of_key, of_value);
    return checked_attention(query, repeat_interleave(key, common / of_key, -3),
                             repeat_interleave(value, common / of_value, -3), options);
  }
  const auto [heads, key_heads] = count_heads(query, key, value, options.enable_gqa);
  const Dims batch = broadcast_shapes(
      kAttention, batch_of(query.shape()),
      broadcast_shapes(kAttention, batch_of(key.shape()), batch_of(value.shape())));
  Dims rows = batch;
  if (std::max({query.dim(), key.dim(), value.dim()}) > 2) rows.push_back(heads);
  // How many queries a team has in all is not known yet.
  const bool shared = options.across.size() > 1;
  const std::int64_t queries =
      shared && options.attn_mask.defined() ? size_or_one(options.attn_mask, -2) : query.size(-2);
  check_options(options, followed_by(rows, {queries, key.size(-2)}));

  const DType dtype = kernel_dtype(array_of(kAttention, query));
  std::vector<Tensor> operands{by_heads(to(query, dtype), batch, heads),
                               by_heads(to(key, dtype), batch, key_heads),
                               by_heads(to(value, dtype), batch, key_heads)};
  Tensor mask = options.attn_mask;
  if (mask.defined() && !shared && !mask.requires_grad() && !has_tangent(mask)) {
    mask = constant_mask(mask, operands);
  }
  operands.push_back(mask.defined() ? mask_by_heads(mask, batch) : mask);
  const std::vector<std::int64_t> ids =
      segments_by_row(options.segment_ids, batch, query.size(-2), key.size(-2));

  const Dims& strides = array_of(kAttention, query).strides;
  const bool by_position = query.dim() > 2 && strides[query.dim() - 2] > strides[query.dim() - 3];
  const Tensor out = shared ? attend_across(operands, ids, options)
                            : attend_here(operands, ids, options, by_position);
  return to(reshape(out, followed_by(rows, {query.size(-2), value.size(-1)})), query.dtype());
}

}  // namespace

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options) {
  if (options.across.size() == 1) return checked_attention(query, key, value, options);
  Tensor out;
  Peers::of(options.across).job->prepare(Meeting(kAttention), [&] {
    out = checked_attention(query, key, value, options);
  });
  return out;
}

}  // namespace shardgrad
