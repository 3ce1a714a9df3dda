#pragma once

#include <span>

#include "shardgrad/autograd/engine/tensor_impl.h"
#include "shardgrad/autograd/parameters.h"
#include "shardgrad/kernels/portable/philox.h"
#include "shardgrad/runtime/ranks/owners.h"

/// Writes and allocations that are the same code for plain and sharded tensors.
namespace shardgrad::detail {

/// The owners of the sharded tensors among these, or the sole owner if there are none.
Owners& common_owners(const char* op, std::span<const Tensor> tensors);

/// Throws if one is a leaf that is not sharded and has had a gradient, or a view of such a
/// parameter.
void refuse_unsharded_steps(const char* op, const Parameters& targets);

/// Whether a write to the tensor or from it, which is not recorded, would cut a graph or a tangent.
bool loses_derivative(const Tensor& tensor);

/// Checks the arguments of a meeting on these tensors. If that throws, the other ranks throw too.
void checked_by_all(const char* op, std::span<const Tensor> tensors, FunctionRef<void()> checks);

/// The meeting, on those of the tensors that are sharded.
Meeting on_sharded(Meeting meeting, std::span<const Tensor> tensors);

/// `common_owners`, after meeting them on those tensors.
Owners& meet_on(Meeting meeting, std::span<const Tensor> tensors);

/// The sums of the owners' numbers, modulo 2^64. A meeting.
std::vector<std::uint64_t> sum_words(Owners& owners, std::vector<std::uint64_t> words);

/// Whether both are whole sharded tensors of one shape, of which each rank has the same elements.
bool sharded_alike(const Array& a, const Array& b);

/// Uninitialised leaves like the models, and sharded like those that are. It follows a meeting, and
/// belongs inside `all_or_none`.
std::vector<Tensor> allocate_like(std::span<const Tensor> models, std::optional<DType> dtype);

/// The same leaves, each with the elements of its recipe. A meeting if any is sharded.
std::vector<Tensor> generate_like(const char* op, std::span<const Tensor> models,
                                  std::optional<DType> dtype, std::span<const Recipe> recipes);

/// Updates `out` elementwise, from an operand that broadcasts to it or is undefined.
using Write = FunctionRef<void(const Array& out, const Array& operand)>;

/// Applies a write to each target in turn, with its operand if there are any. Nothing is recorded.
/// If any target is sharded it is a meeting, and all the writes happen on all ranks or none does.
///
/// A sharded target is written shard by shard if its operand is sharded in the same way. If not,
/// every rank takes its part from the whole operand, once all agree on that.
void update(const Meeting& meeting, std::span<const Tensor> targets,
            std::span<const Tensor> operands, Write write);

/// A copy or an average of a running statistic is one too. It follows the write to `to`.
void pass_on_statistic(const Tensor& from, const Tensor& to);

/// Makes a tensor's elements follow a recipe. Nothing is recorded.
void initialise(const char* op, const Tensor& tensor, const Recipe& recipe);

}  // namespace shardgrad::detail
