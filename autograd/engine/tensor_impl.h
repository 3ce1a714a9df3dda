#pragma once

#include <atomic>
#include <vector>

#include "shardgrad/autograd/tensor.h"
#include "shardgrad/runtime/memory/array.h"

namespace shardgrad::detail {

class Node;

/// What is known of a running statistic, besides its values.
struct Followed {
  /// How many batches of this rank alone went into it.
  std::int64_t batches;
  /// For a bfloat16 one, its values in float32, where small moves add up.
  Array master;
  std::uint64_t serial, version;  ///< Of the storage.
};

/// How a tensor changes with the input of one level of forward mode; see forward/level.h.
struct Tangent {
  std::uint64_t level = 0;
  Tensor first;
  /// For a Laplacian, the sum of its second derivatives. Undefined stands for zeros.
  Tensor second{};
  /// For a Laplacian, where its rows lie, as the stride of `Samples`. 0 if that is not known.
  std::int64_t rows = 0;
  /// The op that may have mixed them, if there is one.
  const char* mixed_by = nullptr;
};
using Tangents = std::vector<Tangent>;

/// What copies of a `Tensor` share.
struct TensorImpl {
  explicit TensorImpl(Array from) : array(std::move(from)) {}

  Array array;
  std::shared_ptr<Node> node;  ///< The op that made it; null for a leaf.
  std::uint32_t output = 0;    ///< Which of that op's results it is.
  bool requires_grad = false;
  /// Whether this is the tensor that was sharded, or was made sharded, and not merely a view of
  /// it. Its gradient is then a mean over ranks, which its owners keep.
  bool sharded_leaf = false;
  /// The same for a tensor that has a graph. `grad` gives it a sharded mean too.
  bool sharded_result = false;
  /// Whether it was made for a model, or a module has shown it as a parameter.
  std::atomic<bool> parameter = false;
  /// The plain parameter that it is a view of, or was detached from.
  std::weak_ptr<const TensorImpl> viewed;
  /// Whether `grad` has given it a gradient.
  std::atomic<bool> differentiated = false;
  Tensor grad;  ///< The gradient of a leaf that is not sharded.
  Tangents tangents;
  std::unique_ptr<Followed> followed;

  /// Null unless it is a running statistic, and nothing else has written to it since.
  const Followed* statistic() const {
    return followed && followed->version == array.storage->version() &&
                   followed->serial == array.storage->serial()
               ? followed.get()
               : nullptr;
  }
  void note_statistic(std::int64_t batches, Array master = {}) {
    followed = std::make_unique<Followed>(
        Followed{batches, std::move(master), array.storage->serial(), array.storage->version()});
  }
};

struct TensorAccess {
  static const std::shared_ptr<TensorImpl>& impl(const Tensor& tensor) { return tensor.impl_; }
  static Tensor tensor(std::shared_ptr<TensorImpl> impl) {
    Tensor tensor;
    tensor.impl_ = std::move(impl);
    return tensor;
  }
  static const Tensor& tensor(const Operand& operand) { return operand.tensor_; }
  static const std::optional<Scalar>& number(const Operand& operand) { return operand.number_; }
};

[[noreturn]] void fail_undefined(const char* op);

/// Throws, naming `op`, for an undefined tensor.
inline TensorImpl& impl_of(const char* op, const Tensor& tensor) {
  if (!tensor.defined()) fail_undefined(op);
  return *TensorAccess::impl(tensor);
}

/// Throws, naming `op`, for an undefined tensor.
inline const Array& array_of(const char* op, const Tensor& tensor) {
  return impl_of(op, tensor).array;
}

/// The same, and also for one that is not floating.
const Array& floating_array_of(const char* op, const Tensor& tensor);

/// An undefined array for an undefined tensor.
const Array& optional_array_of(const Tensor& tensor);

/// A leaf over the array, or an undefined tensor for an undefined array.
inline Tensor wrap(Array array) {
  return array.defined() ? TensorAccess::tensor(std::make_shared<TensorImpl>(std::move(array)))
                         : Tensor();
}

/// Lets a view of a plain parameter know that.
void note_view(const Tensor& view, const Tensor& of);
/// `wrap`, for an array whose storage is new: if that is sharded, this is its own leaf.
Tensor wrap_new(Array array);
/// A constant like a tensor, which takes the memory of one element.
Tensor repeated(Scalar value, const Tensor& like);

}  // namespace shardgrad::detail
