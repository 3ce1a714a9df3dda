#pragma once

#include "shardgrad/autograd/engine/gradient_owners.h"
#include "shardgrad/autograd/writes/update.h"

/// The gradients that leaves keep: in themselves, or if they are sharded with their owners.
namespace shardgrad::detail {

/// Whether a tensor is its own leaf, and no view of a parameter or result of one.
inline bool is_own_leaf(const TensorImpl& impl) {
  return !impl.node && impl.array.storage->sharded() == impl.sharded_leaf;
}

/// Throws unless all are leaves, and those that train are all sharded or all plain.
void check_trainable_together(const char* op, const Parameters& parameters);

/// A leaf's gradient as of the last meeting, or an undefined array.
Array settled_gradient(const TensorImpl& leaf);

/// Makes each leaf's gradient undefined. A meeting if any is sharded.
void clear_gradients(std::span<const Tensor> all);

/// Replaces each leaf's gradient by a value of its shape, which may be undefined. A value that is
/// not sharded like its sharded leaf is this rank's term of a mean.
void set_gradients(std::span<const Tensor> all, std::span<const Tensor> values);

}  // namespace shardgrad::detail
