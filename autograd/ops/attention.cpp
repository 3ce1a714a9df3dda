// Checks attention's arguments, and brings them into the one form that attention/ works on.

#include "shardgrad/autograd/ops/attention.h"

#include "shardgrad/autograd/forward/level.h"
#include "shardgrad/autograd/ops/attention/fused.h"
#include "shardgrad/autograd/ops/attention/tiled.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/autograd/random/keys.h"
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

/// The ids as [batch..., positions].
Tensor segments_by_row(const Tensor& ids, const Dims& batch, const AttentionShape& shape) {
  if (shape.queries != shape.keys) {
    fail("{}: segments need as many keys as queries, not {} and {}", kAttention, shape.keys,
         shape.queries);
  }
  const Dims all = followed_by(batch.empty() ? Dims{1} : batch, shape.queries);
  if (ids.dtype() != DType::Int64 || ids.dim() < 1 || ids.size(-1) != shape.queries ||
      !broadcasts_to(ids.shape(), all)) {
    fail("{}: the segment ids are {} of {}, and must be int64 of {}", kAttention, ids.dtype(),
         ids.shape(), all);
  }
  return expand(ids, all);
}

AttentionShape shape_of(const Tensor& q, const Tensor& k, const AttentionOptions& options) {
  const std::int64_t reach = options.sliding_window.value_or(INT64_MAX) - 1;
  return {.batch = q.size(0),
          .heads = q.size(1),
          .queries = q.size(2),
          .keys = k.size(2),
          .group = k.size(1) > 0 ? q.size(1) / k.size(1) : 1,
          .behind = std::min(reach, q.size(2)),
          .ahead = options.is_causal ? 0 : std::min(reach, k.size(2)),
          .scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(q.size(3)))),
          .dropout = options.dropout_p > 0 ? next_dropout(options.dropout_p) : Recipe()};
}

}  // namespace

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options) {
  check_operands(query, key, value);
  const auto [heads, key_heads] = count_heads(query, key, value, options.enable_gqa);
  const Dims batch = broadcast_shapes(
      kAttention, batch_of(query.shape()),
      broadcast_shapes(kAttention, batch_of(key.shape()), batch_of(value.shape())));
  Dims rows = batch;
  if (std::max({query.dim(), key.dim(), value.dim()}) > 2) rows.push_back(heads);
  rows.push_back(query.size(-2));
  check_options(options, followed_by(rows, key.size(-2)));

  const DType dtype = kernel_dtype(array_of(kAttention, query));
  std::vector<Tensor> operands{by_heads(to(query, dtype), batch, heads),
                               by_heads(to(key, dtype), batch, key_heads),
                               by_heads(to(value, dtype), batch, key_heads)};
  Tensor mask = options.attn_mask;
  if (mask.defined() && !mask.requires_grad() && !has_tangent(mask)) {
    mask = constant_mask(mask, operands);
  }
  operands.push_back(mask.defined() ? mask_by_heads(mask, batch) : mask);
  AttentionPlan shape{shape_of(operands[0], operands[1], options)};
  if (options.segment_ids.defined()) {
    shape.confine(segments_by_row(options.segment_ids, batch, shape), query.device());
  }

  const Dims& strides = array_of(kAttention, query).strides;
  const bool by_position = query.dim() > 2 && strides[query.dim() - 2] > strides[query.dim() - 3];
  const bool empty = operands[0].numel() == 0 || operands[2].numel() == 0;
  const Tensor out =
      empty ? attend_at_once(shape, operands) : fused_attention({shape, by_position}, operands);
  return to(reshape(out, followed_by(rows, value.size(-1))), query.dtype());
}

}  // namespace shardgrad
