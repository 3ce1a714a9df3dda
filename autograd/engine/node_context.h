#pragma once

#include <span>

#include "shardgrad/autograd/engine/sink.h"
#include "shardgrad/autograd/forward/level.h"
#include "shardgrad/autograd/grad_mode.h"

namespace shardgrad::detail {

/// Lets a kernel add an input's gradient where it makes it: `after` = `before` + its own term.
/// The two have the input's shape and type and the same strides, and may be the same memory.
struct GradientSum {
  Tensor before;  ///< Undefined stands for zeros.
  Array after;    ///< Undefined if the pass does not want this gradient.
};

struct PassOptions {
  bool retain_graph = false;
  bool create_graph = false;
  /// Whether gradients go to every leaf's `grad()`. If not, they go where they were asked for.
  bool accumulate = false;
  /// Whether every rank runs one at this point, as they must for a mean of their gradients.
  bool of_all_ranks = false;
  /// Whether it is part of one op, which has pinned its operands and made the leaves itself.
  bool within_op = false;
  /// Whether the leaves' gradients are wanted only to be differentiated, and are never read.
  bool for_graph_only = false;
  /// Whether the caller has asked for this rank's own gradients, and no means.
  bool own = false;
};

/// What a derivative sees when a backward pass runs its node.
class NodeContext {
 public:
  NodeContext(const PassOptions& options, const std::shared_ptr<Node>& node,
              std::span<const Tensor> cotangents, std::span<const Sink> sinks)
      : options_(options), node_(node), cotangents_(cotangents), sinks_(sinks) {}

  /// The gradient of a result. With several results, some may be undefined.
  const Tensor& cotangent(std::size_t output = 0) const { return cotangents_[output]; }
  /// Whether this pass wants the gradient of an input.
  bool needs(std::size_t input) const { return sinks_[input].needed(); }
  /// Whether anything will read that gradient's elements. If not, any of its shape will do, so long
  /// as they have the right graph.
  bool needs_values(std::size_t input) const;
  /// Whether the pass is itself differentiated, in either mode. If so, gradients must be made of
  /// differentiable ops.
  static bool recording() { return is_grad_enabled() || tangents_flow(); }
  const PassOptions& options() const { return options_; }

  const Node& node() const { return *node_; }
  const Edge& input(std::size_t i) const { return node_->inputs[i]; }
  /// A saved tensor, with its graph; undefined if an undefined one was saved.
  Tensor saved(std::size_t slot) const;
  /// A saved tensor or number.
  Operand operand(std::size_t slot) const;
  /// Takes a saved tensor from the node if its memory would be freed right after this step, so that
  /// the derivative may write over it. Otherwise it gives an undefined one.
  Tensor take_spent(std::size_t slot);

  /// Adds to an input's gradient, if it is needed. Broadcasting and promotion are undone here.
  void give(std::size_t input, const Tensor& gradient);
  /// The same, but computes the gradient only if it is needed.
  template <class F, class = std::invoke_result_t<F>>
  void give(std::size_t input, const F& gradient) {
    if (needs(input)) give(input, gradient());
  }
  /// The same for a gradient that is sharded like its input, and that every rank gives. It is then
  /// never gathered. It follows a meeting on tensors.
  void give_sharded(std::size_t input, const Tensor& gradient);
  /// The same for a kernel that writes straight into the dense array where the gradient is
  /// summed, which is float32 for a bfloat16 leaf. Only for a pass that is not recorded.
  void write(std::size_t input, Addend gradient);
  /// For a recorded pass: takes an input's gradient so far, or else new zeros. Nothing else sees
  /// its elements, so the caller adds to them in place, records that, and gives the result. A loop
  /// over the rows of a tensor then does not make a whole gradient for each.
  Tensor take_sum(std::size_t input);
  /// Takes an input's gradient so far, for a kernel to add to. The kernel's arrays are dense, or
  /// else have these strides, and each fills its storage but for the gaps that they leave.
  /// `spare`, of that size, serves in place of a new storage.
  GradientSum open_sum(std::size_t input, const Dims& strides = {}, StoragePtr spare = {});
  /// Gives the sum back once the kernel has run. A recorded pass also needs the kernel's own
  /// `term`, but only for its graph: record the op with `after` as its result, and do not save it.
  void close_sum(std::size_t input, GradientSum sum, const Tensor& term = {});
  /// `open_sum`, where `after` is to be a new array of the caller's, such as part of a larger one.
  GradientSum open_sum_in(std::size_t input, Array room);

 private:
  const PassOptions& options_;
  const std::shared_ptr<Node>& node_;
  std::span<const Tensor> cotangents_;
  std::span<const Sink> sinks_;
};

}  // namespace shardgrad::detail
