#include "shardgrad/autograd/engine/sink.h"

#include "shardgrad/autograd/engine/rank_mean.h"
#include "shardgrad/autograd/engine/record.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/reduce.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/kernels/calls/elementwise.h"

namespace shardgrad::detail {
namespace {

bool exclusive(const Tensor& tensor) { return !tensor.requires_grad() && unshared(tensor); }

void write_to_leaf(TensorImpl& leaf, Addend gradient) {
  const Array& array = leaf.array;
  if (leaf.sharded_leaf) return gradient_owners_of(array).contribute(array, gradient);
  if (leaf.grad.defined()) return gradient(array_of("backward", leaf.grad), false);
  Array sum = Array::empty("backward", array.shape, widened(array.dtype()), array.device());
  gradient(sum, true);
  leaf.grad = wrap(std::move(sum));
}

}  // namespace

bool unseen(const Tensor& tensor) {
  const std::shared_ptr<TensorImpl>& impl = TensorAccess::impl(tensor);
  const StoragePtr& storage = impl->array.storage;
  return impl.use_count() == 1 && storage.use_count() == 1 && storage->backing() == nullptr;
}

bool unshared(const Tensor& tensor) {
  return unseen(tensor) && array_of("backward", tensor).whole();
}

Tensor sum_to(const Tensor& gradient, const Dims& shape) {
  const Dims& from = gradient.shape();
  const std::size_t added = from.size() - shape.size();
  Dims dims;
  for (std::size_t i = 0; i < from.size(); ++i) {
    if (i < added || from[i] != shape[i - added]) dims.push_back(static_cast<std::int64_t>(i));
  }
  return reshape(sum(gradient, dims), shape);
}

Tensor sum_or_either(const Tensor& a, const Tensor& b) {
  return a.defined() && b.defined() ? a + b : a.defined() ? a : b;
}

Tensor record_sum(Array total, const Tensor& a, const Tensor& b) {
  return record(
      "add", std::move(total), {a, b}, {},
      [](NodeContext& c) {
        c.give(0, c.cotangent());
        c.give(1, c.cotangent());
      },
      kElementwise);
}

void Sink::add(const Edge& edge, const Tensor& gradient) const {
  if (gradient.shape() != edge.shape) return add(edge, sum_to(gradient, edge.shape));
  if (index) {
    if (mean != nullptr) mean->add(*index, gradient);
  } else if (leaf != nullptr || (sum->defined() && !NodeContext::recording() && exclusive(*sum))) {
    write(edge, [&](const Array& total, bool fresh) {
      accumulate(total, array_of("backward", gradient), fresh);
    });
  } else if (sum->defined()) {
    const Array total = Array::empty("add", edge.shape, edge.dtype, edge.device);
    map<functors::Add>("add", total, {array_of("add", *sum), array_of("add", gradient)});
    *sum = record_sum(total, *sum, gradient);
  } else {
    *sum = to(gradient, edge.dtype);
  }
}

void Sink::add_sharded(const Edge& edge, const Tensor& gradient) const {
  if (mean != nullptr) return mean->add_sharded(*index, gradient);
  if (leaf == nullptr || !leaf->sharded_leaf) return add(edge, gradient);
  const Array& parameter = leaf->array;
  GradientOwners& owners = gradient_owners_of(parameter);
  const Array piece = owners.local(array_of("backward", gradient));
  const Array total = owners.gradient(parameter);
  if (!total.defined()) {
    const Array first = owners.allocate_part(parameter, widened(parameter.dtype()));
    assign(first, piece);
    return owners.set_gradient(parameter, first);
  }
  accumulate(owners.local(total), piece, false);
  owners.written(total);
}

void Sink::write(const Edge& edge, Addend gradient) const {
  if (index) return mean->add(*index, gradient);
  if (leaf != nullptr) return write_to_leaf(*leaf, gradient);
  if (sum->defined() && exclusive(*sum)) return gradient(array_of("backward", *sum), false);
  Array total = Array::empty("backward", edge.shape, edge.dtype, edge.device);
  gradient(total, true);
  if (sum->defined()) accumulate(total, array_of("backward", *sum), false);
  *sum = wrap(std::move(total));
}

}  // namespace shardgrad::detail
