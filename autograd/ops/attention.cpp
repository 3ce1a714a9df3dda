#include "shardgrad/autograd/ops/attention.h"

#include <limits>

#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/compare.h"
#include "shardgrad/autograd/ops/create.h"
#include "shardgrad/autograd/ops/matmul.h"
#include "shardgrad/autograd/ops/random.h"
#include "shardgrad/autograd/ops/reduce.h"
#include "shardgrad/autograd/ops/softmax.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/autograd/record.h"
#include "shardgrad/kernels/launch.h"
#include "shardgrad/kernels/map.h"
#include "shardgrad/runtime/fail.h"
#include "shardgrad/runtime/trace.h"

namespace shardgrad {

using namespace detail;

namespace {

constexpr const char* kOp = "scaled_dot_product_attention";
constexpr double kHidden = -std::numeric_limits<double>::infinity();

Tensor mirrored(const Tensor& x) { return transpose(x, -1, -2); }

Tensor probabilities(const Tensor& q, const Tensor& k, double scale, bool causal,
                     const Tensor& mask) {
  Tensor scores = matmul(q * scale, mirrored(k));
  if (mask.defined()) {
    if (!broadcasts_to(mask.shape(), scores.shape())) {
      fail("{}: a mask of {} does not broadcast to scores of {}", kOp, mask.shape(),
           scores.shape());
    }
    if (mask.dtype() == DType::Int64) fail("{}: the mask is int64, not bool or floating", kOp);
    scores = mask.dtype() == DType::Bool ? where(mask, scores, kHidden)
                                         : scores + to(mask, scores.dtype());
  }
  if (causal) {
    const TensorOptions here{.device = q.device()};
    scores =
        where(unsqueeze(arange(q.size(-2), here), 1) >= arange(k.size(-2), here), scores, kHidden);
  }
  return softmax(scores, -1);
}

/// The array itself if the kernel can walk it: rows of adjacent elements that do not overlap.
Array walkable(const Tensor& x) {
  const Array& array = array_of(kOp, x);
  if (array.strides[3] == 1 && array.strides[2] >= array.shape[3]) return array;
  return copied(array, array.dtype());
}

/// Like x, with the heads of a position side by side, so that joining them moves nothing.
Array by_position(const Array& x) {
  return Array::empty(kOp, x.transposed(1, 2).shape, x.dtype(), x.device()).transposed(1, 2);
}

Heads heads_of(const Array& x, std::byte* data) {
  return {{data, x.dtype()}, x.strides[0], x.strides[1], x.strides[2]};
}

using Operands = std::array<Array, 4>;

/// `arrays` and the first `pins` are q, k, v and the output.
AttentionCall call_of(const Operands& arrays, const Pins& pins, double scale, bool causal) {
  const Dims& q = arrays[0].shape;
  const auto heads = [&](std::size_t i) { return heads_of(arrays[i], pins[i]); };
  return {q[0],   q[1],     q[2],     arrays[1].shape[2], q[3],    scale,
          causal, heads(0), heads(1), heads(2),           heads(3)};
}

void composite_backward(Step& s, double scale, bool causal) {
  const Tensor& g = s.cotangent();
  const Tensor p = probabilities(s.saved(0), s.saved(1), scale, causal, {});
  s.give(2, [&] { return matmul(mirrored(p), g); });
  if (!s.needs(0) && !s.needs(1)) return;
  const Tensor dp = matmul(g, mirrored(s.saved(2)));
  const Tensor ds = p * (dp - sum(dp * p, -1, true)) * scale;
  s.give(0, [&] { return matmul(ds, s.saved(1)); });
  s.give(1, [&] { return matmul(mirrored(ds), s.saved(0)); });
}

void fused_backward(Step& s, double scale, bool causal) {
  const Operands in{walkable(s.saved(0)), walkable(s.saved(1)), walkable(s.saved(2)),
                    array_of(kOp, s.saved(3))};
  const Array g = walkable(s.cotangent());
  std::array<Array, 3> out{by_position(in[0]), by_position(in[1]), by_position(in[2])};
  {
    const Pins pins(kOp, {reading(in[0]), reading(in[1]), reading(in[2]), reading(in[3]),
                          reading(g), writing(out[0]), writing(out[1]), writing(out[2])});
    const TraceSpan traced("matmul", kOp);
    backend(g.device())
        .attention_backward(pins.stream(), call_of(in, pins, scale, causal), heads_of(g, pins[4]),
                            heads_of(out[0], pins[5]), heads_of(out[1], pins[6]),
                            heads_of(out[2], pins[7]));
  }
  for (std::size_t i = 0; i < out.size(); ++i) s.give(i, wrap(std::move(out[i])));
}

Tensor fused(const Tensor& q, const Tensor& k, const Tensor& v, double scale, bool causal) {
  const Operands arrays{walkable(q), walkable(k), walkable(v), by_position(array_of(kOp, q))};
  {
    const Pins pins(
        kOp, {reading(arrays[0]), reading(arrays[1]), reading(arrays[2]), writing(arrays[3])});
    const TraceSpan traced("matmul", kOp);
    backend(q.device()).attention(pins.stream(), call_of(arrays, pins, scale, causal));
  }
  return record(kOp, arrays[3], {q, k, v}, {q, k, v, kResult}, [=](Step& s) {
    Step::recording() ? composite_backward(s, scale, causal) : fused_backward(s, scale, causal);
  });
}

}  // namespace

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options) {
  for (const Tensor& x : {query, key, value}) {
    if (floating_array_of(kOp, x).rank() < 2 || x.dtype() != query.dtype()) {
      fail("{}: needs {} tensors of [..., positions, width], not {} of {}", kOp, query.dtype(),
           x.dtype(), x.shape());
    }
  }
  if (query.size(-1) != key.size(-1) || key.size(-2) != value.size(-2)) {
    fail("{}: a query of {}, a key of {} and a value of {} do not fit together", kOp, query.shape(),
         key.shape(), value.shape());
  }
  const double scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(query.size(-1))));
  const bool fusable = !options.attn_mask.defined() && options.dropout_p == 0 && query.dim() == 4 &&
                       key.shape() == value.shape() && query.numel() > 0 && key.numel() > 0 &&
                       key.dim() == 4 &&
                       subshape(query.shape(), 0, 2) == subshape(key.shape(), 0, 2);
  if (fusable) {
    const DType dtype = kernel_dtype(array_of(kOp, query));
    return to(fused(to(query, dtype), to(key, dtype), to(value, dtype), scale, options.is_causal),
              query.dtype());
  }
  const Tensor p = probabilities(query, key, scale, options.is_causal, options.attn_mask);
  return matmul(dropout(p, options.dropout_p), value);
}

}  // namespace shardgrad
