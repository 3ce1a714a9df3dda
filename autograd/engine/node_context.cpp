#include <algorithm>

#include "shardgrad/autograd/engine/record.h"
#include "shardgrad/kernels/calls/map.h"

namespace shardgrad::detail {
namespace {

/// How many elements an array takes, with the gaps that its strides leave.
std::int64_t extent_of(const Dims& shape, const Dims& strides) {
  std::int64_t extent = count(shape);
  for (std::size_t dim = 0; extent > 0 && dim < shape.size(); ++dim) {
    extent = std::max(extent, shape[dim] * strides[dim]);
  }
  return extent;
}

}  // namespace

Tensor NodeContext::saved(std::size_t slot) const {
  const Saved& kept = node_->saved[slot];
  node_->check(kept);
  if (is_grad_enabled() && kept.leaf) return TensorAccess::tensor(kept.leaf);
  Tensor tensor = wrap(kept.array);
  if (kept.tangents && tangents_flow()) TensorAccess::impl(tensor)->tangents = *kept.tangents;
  if (is_grad_enabled() && (kept.own_result || kept.node)) {
    TensorImpl& impl = *TensorAccess::impl(tensor);
    impl.node = kept.own_result ? node_ : kept.node;
    impl.output = kept.output;
    impl.requires_grad = true;
  }
  return tensor;
}

Operand NodeContext::operand(std::size_t slot) const {
  const std::optional<Scalar>& number = node_->saved[slot].number;
  return number ? Operand(*number) : Operand(saved(slot));
}

bool NodeContext::needs_values(std::size_t input) const {
  return needs(input) && !(options_.for_graph_only && !node_->inputs[input].node);
}

Tensor NodeContext::take_spent(std::size_t slot) {
  Saved& kept = node_->saved[slot];
  const StoragePtr& storage = kept.array.storage;
  const bool spent = !options_.retain_graph && !recording() && storage.use_count() == 1 &&
                     storage->backing() == nullptr;
  if (!spent) return {};
  Tensor taken = saved(slot);
  kept.release();
  return taken;
}

void NodeContext::give(std::size_t input, const Tensor& gradient) {
  if (!needs(input) || !gradient.defined()) return;
  if (is_anomaly_enabled()) check_gradient(*node_, input, gradient);
  sinks_[input].add(node_->inputs[input], gradient);
}

void NodeContext::give_sharded(std::size_t input, const Tensor& gradient) {
  if (needs(input) && gradient.defined()) sinks_[input].add_sharded(node_->inputs[input], gradient);
}

void NodeContext::write(std::size_t input, Addend gradient) {
  if (!needs(input)) return;
  if (is_anomaly_enabled()) {  // apart from the sum, so that it is checked before it is added
    const Edge& edge = node_->inputs[input];
    const Array own = Array::empty("backward", edge.shape, widened(edge.dtype), edge.device);
    gradient(own, true);
    return give(input, wrap(own));
  }
  sinks_[input].write(node_->inputs[input], gradient);
}

Tensor NodeContext::take_sum(std::size_t input) {
  Tensor* sum = sinks_[input].sum;
  if (sum != nullptr && sum->defined() && unshared(*sum)) return std::move(*sum);
  const Edge& edge = node_->inputs[input];
  return wrap(filled(edge.shape, 0, edge.dtype, edge.device));
}

GradientSum NodeContext::open_sum(std::size_t input, const Dims& strides, StoragePtr spare) {
  if (!needs(input)) return {};
  const char* op = node_->name;
  const Edge& edge = node_->inputs[input];
  const Dims layout = strides.empty() ? dense_strides(edge.shape) : strides;
  const std::int64_t extent = extent_of(edge.shape, layout);
  const auto fills = [&](const Tensor& tensor) {
    const Array& array = array_of(op, tensor);
    return array.offset == 0 && array.storage->size() == extent;
  };
  GradientSum sum;
  Tensor* so_far = sinks_[input].sum;
  if (so_far != nullptr && so_far->defined() && array_of(op, *so_far).has_strides(layout) &&
      (extent == count(edge.shape) || fills(*so_far))) {
    sum.before = std::exchange(*so_far, {});
    if (unseen(sum.before) && fills(sum.before)) spare = array_of(op, sum.before).storage;
  }
  if (!spare) spare = std::make_shared<Storage>(extent, edge.dtype, edge.device);
  sum.after = {std::move(spare), edge.shape, layout};
  return sum;
}

void NodeContext::close_sum(std::size_t input, GradientSum sum, const Tensor& term) {
  if (!recording()) return give(input, wrap(std::move(sum.after)));
  if (!sum.before.defined()) return give(input, term);
  give(input, record_sum(std::move(sum.after), sum.before, term));
}

GradientSum NodeContext::open_sum_in(std::size_t input, Array room) {
  Tensor* so_far = sinks_[input].sum;
  const bool adds = so_far != nullptr && so_far->defined() &&
                    array_of(node_->name, *so_far).has_strides(room.strides);
  return {adds ? std::exchange(*so_far, {}) : Tensor(), std::move(room)};
}

}  // namespace shardgrad::detail
