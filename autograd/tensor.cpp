#include "shardgrad/autograd/tensor.h"

#include "shardgrad/autograd/engine/averaged_inputs.h"
#include "shardgrad/autograd/engine/gradient_owners.h"
#include "shardgrad/autograd/engine/tensor_impl.h"
#include "shardgrad/autograd/rules/rewriter.h"
#include "shardgrad/kernels/calls/map.h"
#include "shardgrad/runtime/memory/pins.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

void detail::fail_undefined(const char* op) {
  fail("{}: the tensor is undefined, as an absent gradient is; check defined() first", op);
}

const Array& detail::floating_array_of(const char* op, const Tensor& tensor) {
  const Array& array = array_of(op, tensor);
  if (!is_floating(array.dtype())) {
    fail("{}: needs a floating tensor, not {} of shape {}; convert it with to(dtype)", op,
         array.dtype(), array.shape);
  }
  return array;
}

const Array& detail::optional_array_of(const Tensor& tensor) {
  static const Array absent;
  return tensor.defined() ? TensorAccess::impl(tensor)->array : absent;
}

void detail::note_view(const Tensor& view, const Tensor& of) {
  const std::shared_ptr<TensorImpl>& base = TensorAccess::impl(of);
  TensorImpl& impl = *TensorAccess::impl(view);
  if (!base || base->array.storage != impl.array.storage) return;
  if (this_thread.rewriter != nullptr) this_thread.rewriter->note_view(view);
  if (!base->sharded_leaf) impl.viewed = base->parameter ? base : base->viewed;
}

Tensor detail::wrap_new(Array array) {
  Tensor tensor = wrap(std::move(array));
  if (tensor.defined()) TensorAccess::impl(tensor)->sharded_leaf = tensor.is_sharded();
  return tensor;
}

Tensor detail::repeated(Scalar value, const Tensor& like) {
  return wrap(filled({}, value, like.dtype(), like.device()).expanded(like.shape()));
}

const Dims& Tensor::shape() const { return array_of("shape", *this).shape; }

std::int64_t Tensor::size(std::int64_t dim) const {
  const Dims& sizes = array_of("size", *this).shape;
  if (sizes.empty()) fail("size: a scalar has no dimension {}", dim);
  return sizes[checked_dim("size", dim, sizes)];
}

std::int64_t Tensor::dim() const {
  return static_cast<std::int64_t>(array_of("dim", *this).rank());
}

std::int64_t Tensor::numel() const { return array_of("numel", *this).size(); }

DType Tensor::dtype() const { return array_of("dtype", *this).dtype(); }

Device Tensor::device() const { return array_of("device", *this).device(); }

bool Tensor::is_sharded() const { return array_of("is_sharded", *this).storage->sharded(); }

bool Tensor::requires_grad() const { return impl_of("requires_grad", *this).requires_grad; }

bool Tensor::is_leaf() const { return impl_of("is_leaf", *this).node == nullptr; }

Tensor Tensor::requires_grad_(bool requires_grad) const {
  if (requires_grad) floating_array_of("requires_grad_", *this);
  if (!requires_grad && !is_leaf()) {
    fail("requires_grad_: a recorded op made {}, so it cannot be frozen; use detach()",
         describe(impl_->array));
  }
  impl_->requires_grad = requires_grad;

  return *this;
}

Tensor Tensor::grad() const {
  const TensorImpl& impl = impl_of("grad", *this);
  check_gradient_is_own(impl);
  if (!impl.sharded_leaf) return impl.grad;
  GradientOwners& owners = gradient_owners_of(impl.array);
  owners.settle();
  return wrap(owners.gradient(impl.array));
}

Tensor Tensor::detach() const {
  Tensor view = wrap(array_of("detach", *this));
  note_view(view, *this);
  return view;
}

void Tensor::require_one_element() const {
  if (array_of("item", *this).size() != 1) {
    fail("item: the tensor has shape {}, not one element; use to_vector()", shape());
  }
}

void Tensor::read(void* to, DType dtype) const { download(to, densified(impl_->array, dtype)); }

}  // namespace shardgrad
