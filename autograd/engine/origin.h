#pragma once

#include <span>

#include "shardgrad/autograd/engine/gradient_owners.h"

/// Whose tensor is it? One that is the *job's* is the same on all ranks, as a parameter is, and its
/// gradient is the mean of theirs. Any other is a rank's own, as a batch and its activations are.
namespace shardgrad::detail {

enum class Whose : std::uint8_t {
  /// Sharded, or made of such tensors and single numbers by views and elementwise ops.
  Job,
  /// Another array went in too, and the shape is still that of the job's operand.
  Mixed,
  /// Made of the job's tensors alone, but by other ops. It may be a weight, or an activation.
  Derived,
  /// The same, after an expansion, which usually makes a batch of a parameter.
  Expanded,
};

/// What is known of a tensor that is not simply a rank's own.
struct Origin {
  Whose whose;
  std::weak_ptr<Owners> job;
};

using OriginPtr = std::shared_ptr<const Origin>;

/// A quick test, which is false for nearly all that are a rank's own.
inline bool may_have_origin(const Array& array) {
  return array.storage->origin() != nullptr || array.storage->sharded();
}

/// Null for a rank's own. So is every tensor in a job of one rank, where nothing can differ.
OriginPtr origin_of(const Array& array);

/// That of an elementwise result of this shape.
OriginPtr elementwise_origin(const Dims& shape, std::span<const Array* const> operands);

/// Gives its origin to the result of any other op. A view has that of its base already.
void inherit_origin(const Array& result, std::span<const Array* const> operands);

/// The ranks that may share the array, unless it is a rank's own, or this thread cannot meet them.
GradientOwners* job_of(const Array& array);

}  // namespace shardgrad::detail
