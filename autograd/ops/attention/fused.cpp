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

Array allocate(const FusedAttention& op, const Dims& shape, DType dtype, Device device) {
  if (!op.by_position) return Array::empty(kAttention, shape, dtype, device);
  return Array::empty(kAttention, {shape[0], shape[2], shape[1], shape[3]}, dtype, device)
      .transposed(1, 2);
}

/// Room for the gradients that a pass needs.
std::vector<Array> allocate_gradients(const FusedAttention& op, const Step& s) {
  std::vector<Array> gradients(s.node().inputs.size());
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    if (!s.needs(i)) continue;
    const Edge& input = s.input(i);
    gradients[i] = allocate(op, input.shape, input.dtype, input.device);
  }
  return gradients;
}

/// Calls `kernel(stream, call, heads)`, where the heads are the operands and then the results.
template <class Kernel>
void launch_on_heads(const AttentionShape& shape, const Tensors& operands,
                     const std::vector<Array>& results, Kernel kernel) {
  std::vector<Array> arrays;
  arrays.reserve(operands.size() + results.size());
  for (std::size_t i = 0; i < operands.size(); ++i) {
    arrays.push_back(!operands[i].defined() ? Array()
                     : i == Mask
                         ? array_of(kAttention, operands[i])
                               .expanded({shape.batch, shape.heads, shape.queries, shape.keys})
                         : walkable(operands[i], operands[Q].dtype()));
  }
  arrays.insert(arrays.end(), results.begin(), results.end());
  std::vector<Use> uses;
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    if (arrays[i].defined()) {
      uses.push_back(i < operands.size() ? reading(arrays[i]) : writing(arrays[i]));
    }
  }

  const Pins pins(kAttention, uses);
  std::vector<Heads> heads(arrays.size());
  for (std::size_t i = 0, pin = 0; i < arrays.size(); ++i) {
    const Array& x = arrays[i];
    if (!x.defined()) continue;
    heads[i] = {{pins[pin++], x.dtype()},
                x.shape[3],
                x.strides[0],
                x.strides[1],
                x.strides[2],
                x.strides[3]};
  }
  const Computing computing("matmul", kAttention);
  kernel(pins.stream(), AttentionCall{shape, heads[Q], heads[K], heads[V], heads[Mask]},
         std::span<const Heads>(heads));
}

HeadGradients gradients_in(std::span<const Heads> heads) { return {heads[Q], heads[K], heads[V]}; }

/// The derivative of the first derivative, which was taken for the operands in `first`.
void second_derivative(const FusedAttention& op, const std::vector<bool>& first, Step& s) {
  const Device device = s.input(Q).device;
  if (Step::recording() || s.needs(Mask) || device.type != DeviceType::Cpu) {
    return attention_tiling(op.shape, device).derivative(first).differentiate(s, needed_inputs(s));
  }
  Tensors operands = operands_and_cotangents(s);
  for (const Slot i : {Q, K, V}) {
    Tensor& cotangent = operands[FirstCotangent + std::size_t{i}];
    if (!cotangent.defined()) {
      cotangent = wrap(filled(s.input(i).shape, 0, s.input(i).dtype, device));
    }
  }
  std::vector<Array> gradients = allocate_gradients(op, s);
  for (const Array& sum : {gradients[K], gradients[V]}) {
    if (sum.defined()) assign(Array::over(sum.storage, sum.size()), Scalar(0));
  }
  launch_on_heads(op.shape, operands, gradients,
                  [&](Stream, const AttentionCall& call, std::span<const Heads> heads) {
                    const std::span out = heads.subspan(operands.size());
                    attention_double_backward(call, heads[G],
                                              gradients_in(heads.subspan(FirstCotangent)),
                                              gradients_in(out), out[G]);
                  });
  for (std::size_t i = 0; i < gradients.size(); ++i) s.give(i, wrap(std::move(gradients[i])));
}

void first_derivative(const FusedAttention& op, Step& s) {
  const Device device = s.input(Q).device;
  if (s.needs(Mask)) return attention_tiling(op.shape, device).differentiate(s, needed_inputs(s));
  const Tensors operands = operands_and_cotangents(s);
  std::vector<Array> results = allocate_gradients(op, s);
  launch_on_heads(op.shape, operands, results,
                  [&](Stream stream, const AttentionCall& call, std::span<const Heads> heads) {
                    backend(device).attention().backward(
                        stream, call, heads[G], gradients_in(heads.subspan(operands.size())));
                  });
  const Tensors gradients = record_all(kAttention, operands, std::exchange(results, {}),
                                       std::bind_front(second_derivative, op, needed_inputs(s)));
  for (std::size_t i = 0; i < gradients.size(); ++i) s.give(i, gradients[i]);
}

}  // namespace

Tensor fused_attention(const FusedAttention& op, const Tensors& operands) {
  const Tensor& q = operands[Q];
  const std::vector<Array> out{
      allocate(op, {q.size(0), q.size(1), q.size(2), operands[V].size(3)}, q.dtype(), q.device())};
  launch_on_heads(op.shape, operands, out,
                  [](Stream stream, const AttentionCall& call, std::span<const Heads> heads) {
                    backend(stream.device).attention().forward(stream, call, heads.back());
                  });
  return record_all(kAttention, operands, out, std::bind_front(first_derivative, op))[0];
}

}  // namespace shardgrad::detail
