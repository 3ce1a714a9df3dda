#include "shardgrad/autograd/ops/attention/fused.h"

#include "shardgrad/autograd/ops/attention/tiled.h"
#include "shardgrad/kernels/calls/launch.h"
#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/runtime/ranks/progress.h"

namespace shardgrad::detail {
namespace {

using Tensors = std::vector<Tensor>;

/// The places of the operands. The first derivative has a fifth, the cotangent of the output.
enum Slot : std::uint8_t { Q, K, V, Mask, G, FirstCotangent };

/// The tensor's own array if a kernel can walk it: rows of adjacent elements that do not overlap.
Array walkable(const Tensor& x, DType dtype) {
  const Array& array = array_of(kAttention, x);
  const bool fits = array.strides[3] == 1 && array.strides[2] >= array.shape[3];
  return fits && array.dtype() == dtype ? array : copied(array, dtype);
}

/// An array of [batch, heads, rows, width].
Array allocate(bool by_position, const Dims& shape, DType dtype, Device device) {
  if (!by_position) return Array::empty(kAttention, shape, dtype, device);
  return Array::empty(kAttention, {shape[0], shape[2], shape[1], shape[3]}, dtype, device)
      .transposed(1, 2);
}

Dims strides_of(bool by_position, const Dims& shape) {
  if (!by_position) return dense_strides(shape);
  return {shape[2] * shape[1] * shape[3], shape[3], shape[1] * shape[3], 1};
}

/// Whether a position's q, k and v lie in a row, as they do when they are cut from one product.
bool side_by_side(const Tensors& operands) {
  const Array& q = array_of(kAttention, operands[Q]);
  std::int64_t next = q.offset;
  for (const Slot i : {Q, K, V}) {
    const Array& x = array_of(kAttention, operands[i]);
    const bool follows = x.storage == q.storage && x.offset == next && x.shape[2] == q.shape[2] &&
                         x.shape[3] == q.shape[3] &&
                         (x.shape[1] == 1 || x.strides[1] == x.shape[3]);
    if (!follows) return false;
    next += x.shape[1] * x.shape[3];
  }
  return true;
}

/// Opens the sum of each gradient that a pass needs. Those of operands that lie side by side do so
/// too, so that joining them moves nothing.
std::vector<GradientSum> open_head_sums(const FusedAttention& op, NodeContext& c,
                                        const Tensors& operands) {
  std::vector<GradientSum> sums(c.node().inputs.size());
  const bool joined =
      op.by_position && c.needs(Q) && c.needs(K) && c.needs(V) && side_by_side(operands);
  if (joined) {
    Dims shape = c.input(Q).shape;
    shape[1] += c.input(K).shape[1] + c.input(V).shape[1];
    const Array all = allocate(true, shape, c.input(Q).dtype, c.input(Q).device);
    for (std::int64_t first = 0; const Slot i : {Q, K, V}) {
      sums[i] = c.open_sum_in(i, all.sliced(1, first, c.input(i).shape[1]));
      first += c.input(i).shape[1];
    }
  }
  for (std::size_t i = joined ? Mask : Q; i < sums.size(); ++i) {
    if (c.needs(i)) sums[i] = c.open_sum(i, strides_of(op.by_position, c.input(i).shape));
  }
  return sums;
}

/// The pinned operands and results of one kernel.
class PinnedHeads {
 public:
  /// `output` is that of the forward pass, if the kernel reads it.
  PinnedHeads(const AttentionPlan& shape, const Tensors& operands, const Array& output,
              const std::vector<GradientSum>& results)
      : heads_(operands.size()), totals_(results.size()) {
    arrays_.reserve(operands.size());
    std::vector<Use> uses;
    std::vector<Use> earlier{reading(output), reading(optional_array_of(shape.bounds))};
    for (std::size_t i = 0; i < operands.size(); ++i) {
      if (!operands[i].defined()) continue;
      uses.push_back(reading(arrays_.emplace_back(
          i == Mask ? array_of(kAttention, operands[i])
                          .expanded({shape.batch, shape.heads, shape.queries, shape.keys})
                    : walkable(operands[i], operands[Q].dtype()))));
    }
    for (const GradientSum& result : results) {
      if (result.after.defined()) uses.push_back(writing(result.after));
      earlier.push_back(reading(optional_array_of(result.before)));
    }
    // Together they are more than one set of pins takes.
    earlier_pins_.emplace(kAttention, earlier);
    pins_.emplace(kAttention, uses);

    std::size_t pin = 0;
    const auto next = [&] {
      const Heads x = heads_of(*uses[pin].array, (*pins_)[pin]);
      ++pin;
      return x;
    };
    for (std::size_t i = 0; i < operands.size(); ++i) {
      if (operands[i].defined()) heads_[i] = next();
    }
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (!results[i].after.defined()) continue;
      totals_[i] = {next(), {(*earlier_pins_)[i + 2], results[i].after.dtype()}};
    }
    call = {shape,        heads_[Q],
            heads_[K],    heads_[V],
            heads_[Mask], output.defined() ? heads_of(output, (*earlier_pins_)[0]) : Heads{}};
    call.device_segments = reinterpret_cast<const Range*>((*earlier_pins_)[1]);
  }

  Stream stream() const { return pins_->stream(); }
  AttentionKernels& kernels() const { return backend(stream().device).attention(); }
  const Heads& operand(std::size_t i) const { return heads_[i]; }
  const HeadTotal& result(std::size_t i) const { return totals_[i]; }
  HeadGradients gradients() const { return {totals_[Q], totals_[K], totals_[V]}; }

  AttentionCall call;

 private:
  static Heads heads_of(const Array& x, std::byte* data) {
    return {{data, x.dtype()}, x.shape[3], x.strides[0], x.strides[1], x.strides[2], x.strides[3]};
  }

  std::vector<Array> arrays_;
  std::optional<Pins> earlier_pins_, pins_;
  std::vector<Heads> heads_;
  std::vector<HeadTotal> totals_;
};

/// The derivative of the first derivative, which was taken for the operands in `first`.
void second_derivative(const FusedAttention& op, const std::vector<bool>& first, NodeContext& c) {
  const Device device = c.input(Q).device;
  const Tiling tiling = attention_tiling(op.shape, device).derivative(first);
  if (c.needs(Mask)) return tiling.differentiate(c, needed_inputs(c));
  const Tensors operands = operands_and_cotangents(c);
  std::vector<GradientSum> sums = open_head_sums(op, c, operands);
  Tensors complete = operands;
  for (const Slot i : {Q, K, V}) {
    Tensor& tangent = complete[FirstCotangent + std::size_t{i}];
    if (!tangent.defined()) tangent = wrap(filled(c.input(i).shape, 0, c.input(i).dtype, device));
  }
  {
    const PinnedHeads heads(op.shape, complete, {}, sums);
    const Computing computing("matmul", kAttention);
    const auto tangent = [&](std::size_t i) { return heads.operand(FirstCotangent + i); };
    const HeadTangents tangents{tangent(Q), tangent(K), tangent(V)};
    if (c.needs(Q) || c.needs(K) || c.needs(V)) {
      heads.kernels().double_backward(heads.stream(), heads.call, heads.operand(G), tangents,
                                      heads.gradients(), heads.result(G));
    } else {
      heads.kernels().tangent(heads.stream(), heads.call, tangents, heads.result(G));
    }
  }
  close_sums(c, std::move(sums), operands,
             [second = tiling.derivative(needed_inputs(c))](NodeContext& third) {
               second.differentiate(third, needed_inputs(third));
             });
}

void first_derivative(const FusedAttention& op, NodeContext& c) {
  const Device device = c.input(Q).device;
  if (c.needs(Mask)) return attention_tiling(op.shape, device).differentiate(c, needed_inputs(c));
  const Tensors operands = operands_and_cotangents(c);
  std::vector<GradientSum> sums = open_head_sums(op, c, operands);
  // Forward mode wants only the graph.
  if (c.needs_values(Q) || c.needs_values(K) || c.needs_values(V)) {
    // The node has saved the output after its operands, if the kernel reads it.
    const Tensor output = c.node().saved.size() > G ? c.saved(G) : Tensor();
    const PinnedHeads heads(op.shape, operands, optional_array_of(output), sums);
    const Computing computing("matmul", kAttention);
    heads.kernels().backward(heads.stream(), heads.call, heads.operand(G), heads.gradients());
  }
  close_sums(c, std::move(sums), operands, std::bind_front(second_derivative, op, needed_inputs(c)),
             {}, {Footprint::leading(1)});
}

}  // namespace

Tensor fused_attention(FusedAttention op, const Tensors& operands) {
  const Tensor& q = operands[Q];
  op.shape.copy_segments_to(q.device());
  if (q.numel() == 0 || operands[V].numel() == 0) return attend_at_once(op.shape, operands);
  const Array out = allocate(op.by_position, {q.size(0), q.size(1), q.size(2), operands[V].size(3)},
                             q.dtype(), q.device());
  std::vector<Array> kept;
  {
    PinnedHeads heads(op.shape, operands, {}, {{{}, out}});
    const Computing computing("matmul", kAttention);
    heads.call.out = heads.result(0);
    heads.kernels().forward(heads.stream(), heads.call);
    if (heads.kernels().reads_output(heads.call)) kept.push_back(out);
  }
  return record_all(kAttention, operands, {out}, std::bind_front(first_derivative, op), kept,
                    {Footprint::leading(1)})[0];
}

}  // namespace shardgrad::detail
