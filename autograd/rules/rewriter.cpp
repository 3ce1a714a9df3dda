#include "shardgrad/autograd/rules/rewriter.h"

#include <algorithm>

#include "shardgrad/autograd/engine/record.h"
#include "shardgrad/autograd/ops/view.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {

Tensor Rewriter::write(const char* op, const Tensor& target, const Tensor& values) {
  TensorImpl& impl = impl_of(op, target);
  const auto is_target = [&](const Tensor& tensor) { return tensor.is_same(target); };
  const auto sees_target = [&](const std::weak_ptr<TensorImpl>& kept) {
    const std::shared_ptr<TensorImpl> view = kept.lock();
    return view && view->array.storage == impl.array.storage;
  };
  if (std::any_of(views_.begin(), views_.end(), sees_target)) {
    fail(
        "{}: the rule calls {} on a view, or on a tensor that has one, which cannot be recorded; "
        "write to the tensor itself, or take a clone()",
        rule_, op);
  }
  if (impl.array.storage->serial() < first_made_ &&
      std::none_of(given_.begin(), given_.end(), is_target)) {
    fail("{}: the rule writes to {}, which it was not given", rule_, describe(impl.array));
  }
  if (this_thread.records != records_ || this_thread.paused_level != paused_level_) {
    fail(
        "{}: the rule calls {} under a NoGrad of its own, which it does not need, and which would "
        "lose the derivative",
        rule_, op);
  }
  if (!broadcasts_to(array_of(op, values).shape, target.shape())) {
    fail("{}: {} does not broadcast to the shape {}", op, values.shape(), target.shape());
  }
  const Tensor fitted = expand(to(values, target.dtype()), target.shape());
  // A copy, so that no tensor but the given ones has a storage from before.
  const bool made =
      array_of(op, fitted).whole() && array_of(op, fitted).storage->serial() >= first_made_;
  const Tensor result = made ? alias(fitted) : clone(fitted);
  const TensorImpl& from = impl_of(op, result);
  impl.array = from.array;
  impl.node = from.node;
  impl.output = from.output;
  impl.requires_grad = from.requires_grad;
  impl.sharded_result = false;
  impl.tangents = from.tangents;
  return target;
}

}  // namespace shardgrad::detail
