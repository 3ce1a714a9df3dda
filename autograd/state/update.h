#pragma once

#include <span>

#include "shardgrad/autograd/engine/tensor_impl.h"
#include "shardgrad/kernels/portable/philox.h"
#include "shardgrad/runtime/ranks/owners.h"

/// Writes and allocations that are the same code for plain and sharded tensors.
namespace shardgrad::detail {

/// The owners of the sharded tensors among these, or the sole owner if there are none.
Owners& common_owners(const char* op, std::span<const Tensor> tensors);

/// The same, after meeting them on those tensors.
Owners& meet_on(Meeting meeting, std::span<const Tensor> tensors);

/// Whether both are whole sharded tensors of one shape, of which each rank has the same elements.
bool sharded_alike(const Array& a, const Array& b);

/// Uninitialised leaves like the models, and sharded like those that are. Follows a meeting.
std::vector<Tensor> allocate_like(std::span<const Tensor> models, std::optional<DType> dtype);

/// Updates `out` elementwise, from an operand that broadcasts to it or is undefined.
using Write = FunctionRef<void(const Array& out, const Array& operand)>;

/// Applies a write to each target, with its operand if there are any. Nothing is recorded.
///
/// A sharded target is written shard by shard if its operand is sharded in the same way. If not,
/// every rank computes the whole result and keeps its part, once all agree on the operand.
void update(const Meeting& meeting, std::span<const Tensor> targets,
            std::span<const Tensor> operands, Write write);

/// Makes each target's elements follow its recipe. Nothing is recorded.
void initialise(const char* op, std::span<const Tensor> targets, std::span<const Recipe> recipes);

}  // namespace shardgrad::detail
