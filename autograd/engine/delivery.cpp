// How a gradient gets from a derivative to the place where it is summed.

#include <algorithm>

#include "shardgrad/autograd/engine/pass.h"
#include "shardgrad/autograd/engine/rank_mean.h"
#include "shardgrad/autograd/ops/arithmetic.h"
#include "shardgrad/autograd/ops/reduce.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/kernels/calls/elementwise.h"

namespace shardgrad::detail {
namespace {

/// Undoes broadcasting.
Tensor sum_to(const Tensor& gradient, const Dims& shape) {
  const Dims& from = gradient.shape();
  const std::size_t added = from.size() - shape.size();
  Dims dims;
  for (std::size_t i = 0; i < from.size(); ++i) {
    if (i < added || from[i] != shape[i - added]) dims.push_back(static_cast<std::int64_t>(i));
  }
  return reshape(sum(gradient, dims), shape);
}

/// Whether nothing else can see the tensor's storage, so that it may be added to or kept.
bool unseen(const Tensor& tensor) {
  const std::shared_ptr<TensorImpl>& impl = TensorAccess::impl(tensor);
  const StoragePtr& storage = impl->array.storage;
  return impl.use_count() == 1 && storage.use_count() == 1 && storage->backing() == nullptr;
}

/// How many elements an array takes, with the gaps that its strides leave.
std::int64_t extent_of(const Dims& shape, const Dims& strides) {
  std::int64_t extent = count(shape);
  for (std::size_t dim = 0; extent > 0 && dim < shape.size(); ++dim) {
    extent = std::max(extent, shape[dim] * strides[dim]);
  }
  return extent;
}

bool exclusive(const Tensor& tensor) { return !tensor.requires_grad() && unshared(tensor); }

Tensor record_sum(Array total, const Tensor& a, const Tensor& b) {
  return record("add", std::move(total), {a, b}, {}, [](Step& s) {
    s.give(0, s.cotangent());
    s.give(1, s.cotangent());
  });
}

void write_to_leaf(TensorImpl& leaf, Addend gradient) {
  const Array& array = leaf.array;
  if (leaf.sharded_leaf) return gradient_owners_of(array).contribute(array, gradient);
  if (leaf.grad.defined()) return gradient(array_of("backward", leaf.grad), false);
  Array sum = Array::empty("backward", array.shape, widened(array.dtype()), array.device());
  gradient(sum, true);
  leaf.grad = wrap(std::move(sum));
}

}  // namespace

bool unshared(const Tensor& tensor) {
  return unseen(tensor) && array_of("backward", tensor).whole();
}

// A result's gradient is the sum over the copies that regions have made of its node.
void Pass::add_captured(const Result& result, const Tensor& gradient) {
  const auto found = captures_.find(result);
  if (found == captures_.end() || !gradient.defined()) return;
  found->second = found->second.defined() ? found->second + gradient : gradient;
}

void Pass::deliver(const Route& route, const Edge& edge, const Tensor& gradient) {
  if (gradient.shape() != edge.shape) return deliver(route, edge, sum_to(gradient, edge.shape));
  if (route.mean != nullptr) {
    if (route.mean->mean != nullptr) route.mean->mean->add(*route.mean->index, gradient);
    return;
  }
  if (route.leaf) {
    return write_to_leaf(*edge.leaf, [&](const Array& sum, bool fresh) {
      accumulate(sum, array_of("backward", gradient), fresh);
    });
  }
  Tensor& sum = *route.sum;
  if (!sum.defined()) {
    sum = to(gradient, edge.dtype);
  } else if (!options_.create_graph && exclusive(sum)) {
    accumulate(array_of("backward", sum), array_of("backward", gradient), false);
  } else {
    const Array total = Array::empty("add", edge.shape, edge.dtype, edge.device);
    map<functors::Add>("add", total, {array_of("add", sum), array_of("add", gradient)});
    sum = record_sum(total, sum, gradient);
  }
}

void Pass::write(const Route& route, const Edge& edge, Addend gradient) {
  if (route.mean != nullptr) return route.mean->mean->add(*route.mean->index, gradient);
  if (route.leaf) return write_to_leaf(*edge.leaf, gradient);
  if (route.sum->defined() && exclusive(*route.sum)) {
    return gradient(array_of("backward", *route.sum), false);
  }
  Array sum = Array::empty("backward", edge.shape, edge.dtype, edge.device);
  gradient(sum, true);
  if (route.sum->defined()) accumulate(sum, array_of("backward", *route.sum), false);
  *route.sum = wrap(std::move(sum));
}

const Tensor& Step::cotangent(std::size_t output) const {
  return pass_.sums_[pass_.tasks_[index_].first_sum + output];
}

bool Step::needs(std::size_t input) const { return pass_.route(index_, input).needed(); }

bool Step::needs_values(std::size_t input) const {
  return needs(input) && !(pass_.options_.for_graph_only && node_->inputs[input].leaf);
}

Tensor Step::take_spent(std::size_t slot) {
  Saved& kept = node_->saved[slot];
  const StoragePtr& storage = kept.array.storage;
  const bool spent = !pass_.options_.retain_graph && !recording() && storage.use_count() == 1 &&
                     storage->backing() == nullptr;
  if (!spent) return {};
  Tensor taken = saved(slot);
  kept.release();
  return taken;
}

void Step::give(std::size_t input, const Tensor& gradient) {
  if (!needs(input) || !gradient.defined()) return;
  if (is_anomaly_enabled()) check_gradient(*node_, input, gradient);
  pass_.deliver(pass_.route(index_, input), node_->inputs[input], gradient);
}

void Step::write(std::size_t input, Addend gradient) {
  if (!needs(input)) return;
  if (is_anomaly_enabled()) {  // apart from the sum, so that it is checked before it is added
    const Edge& edge = node_->inputs[input];
    const Array own = Array::empty("backward", edge.shape, widened(edge.dtype), edge.device);
    gradient(own, true);
    return give(input, wrap(own));
  }
  pass_.write(pass_.route(index_, input), node_->inputs[input], gradient);
}

Tensor Step::take_sum(std::size_t input) {
  Tensor* sum = pass_.route(index_, input).sum;
  if (sum != nullptr && sum->defined() && unshared(*sum)) return std::move(*sum);
  const Edge& edge = node_->inputs[input];
  return wrap(filled(edge.shape, 0, edge.dtype, edge.device));
}

GradientSum Step::open_sum(std::size_t input, const Dims& strides, StoragePtr spare) {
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
  Tensor* so_far = pass_.route(index_, input).sum;
  if (so_far != nullptr && so_far->defined() && array_of(op, *so_far).has_strides(layout) &&
      (extent == count(edge.shape) || fills(*so_far))) {
    sum.before = std::exchange(*so_far, {});
    if (unseen(sum.before) && fills(sum.before)) spare = array_of(op, sum.before).storage;
  }
  if (!spare) spare = std::make_shared<Storage>(extent, edge.dtype, edge.device);
  sum.after = {std::move(spare), edge.shape, layout};
  return sum;
}

void Step::close_sum(std::size_t input, GradientSum sum, const Tensor& term) {
  if (!recording()) return give(input, wrap(std::move(sum.after)));
  if (!sum.before.defined()) return give(input, term);
  give(input, record_sum(std::move(sum.after), sum.before, term));
}

GradientSum Step::open_sum_in(std::size_t input, Array room) {
  Tensor* so_far = pass_.route(index_, input).sum;
  const bool adds = so_far != nullptr && so_far->defined() &&
                    array_of(node_->name, *so_far).has_strides(room.strides);
  return {adds ? std::exchange(*so_far, {}) : Tensor(), std::move(room)};
}

}  // namespace shardgrad::detail
