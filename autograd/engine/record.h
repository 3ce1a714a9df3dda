#pragma once

#include <span>

#include "shardgrad/autograd/anomaly.h"
#include "shardgrad/autograd/engine/node.h"
#include "shardgrad/autograd/grad_mode.h"

namespace shardgrad::detail {

class Pass;

/// Lets a kernel add an input's gradient where it makes it: `after` = `before` + its own term.
/// The two have the input's shape and type and the same strides, and may be the same memory.
struct GradientSum {
  Tensor before;  ///< Undefined stands for zeros.
  Array after;    ///< Undefined if the pass does not want this gradient.
};

/// Whether a tensor is the whole of a storage that nothing else can see, so that it may be written.
bool unshared(const Tensor& tensor);

/// What a derivative sees when a backward pass runs its node.
class Step {
 public:
  Step(Pass& pass, std::size_t index, const std::shared_ptr<Node>& node)
      : pass_(pass), index_(index), node_(node) {}

  /// The gradient of a result. With several results, some may be undefined.
  const Tensor& cotangent(std::size_t output = 0) const;
  /// Whether this pass wants the gradient of an input.
  bool needs(std::size_t input) const;
  /// Whether anything will read that gradient's elements. If not, any of its shape will do, so long
  /// as they have the right graph.
  bool needs_values(std::size_t input) const;
  /// Whether the pass is itself recorded. If so, gradients must be made of differentiable ops.
  static bool recording() { return is_grad_enabled(); }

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
  Pass& pass_;
  std::size_t index_;
  const std::shared_ptr<Node>& node_;
};

/// An op's argument, for the length of a call.
struct Argument {
  Argument(const Tensor& from) : tensor(&from) {}
  Argument(const Operand& from)
      : tensor(&TensorAccess::tensor(from)), number(&TensorAccess::number(from)) {}

  const Tensor* tensor;
  const std::optional<Scalar>* number = nullptr;

  bool is_number() const { return number != nullptr && number->has_value(); }
};

/// Stands for the op's own result among what it saves.
inline constexpr struct ResultTag {
} kResult;

/// Something to save, and the inputs whose gradients need it: by default any.
struct Keep {
  Keep(const Tensor& what, InputRange inputs = {}) : argument(what), needed_for(inputs) {}
  Keep(const Operand& what, InputRange inputs = {}) : argument(what), needed_for(inputs) {}
  Keep(ResultTag /*what*/, InputRange inputs = {}) : needed_for(inputs) {}

  std::optional<Argument> argument;
  InputRange needed_for;
};

constexpr InputRange for_input(std::uint32_t input) { return {input, input}; }

/// A node with edges to the inputs, or null if nothing is to be recorded.
std::shared_ptr<Node> begin_node(const char* op, std::initializer_list<Argument> inputs);
std::shared_ptr<Node> begin_node(const char* op, std::span<const Tensor> inputs);

void finish_node(const std::shared_ptr<Node>& node, const Tensor& result,
                 std::initializer_list<Keep> keep);

/// Gives an op's result its origin, from the tensors that went in.
void note_origin(const Array& result, std::initializer_list<Argument> inputs,
                 std::initializer_list<Keep> keep);

/// Throws if an op of the program, not one of a derivative, gave a NaN. Only for anomaly mode.
void check_result(const char* op, const Tensor& result, std::span<const Argument> inputs);
/// Throws if a node's derivative gave a NaN. Only for anomaly mode.
void check_gradient(const Node& node, std::size_t input, const Tensor& gradient);

/// Makes an op's result a tensor and, if an input requires a gradient, records the op.
///
///     return record("exp", pointwise<Exp>("exp", {x}), {x}, {kResult},
///                   [](Step& s) { s.give(0, s.cotangent() * s.saved(0)); });
template <class Derivative>
Tensor record(const char* op, Array result, std::initializer_list<Argument> inputs,
              std::initializer_list<Keep> keep, Derivative derivative) {
  static_assert(std::is_trivially_copy_constructible_v<Derivative>,
                "a derivative gets its tensors from what was saved, never from its closure");
  note_origin(result, inputs, keep);
  Tensor tensor = wrap(std::move(result));
  if (!is_floating(tensor.dtype())) return tensor;
  if (is_anomaly_enabled()) check_result(op, tensor, {inputs.begin(), inputs.size()});
  if (const std::shared_ptr<Node> node = begin_node(op, inputs)) {
    node->derivative = derivative;
    finish_node(node, tensor, keep);
  }
  return tensor;
}

/// Marks the op that made a tensor as one that `picks`, if it was recorded.
inline Tensor picked(Tensor result) {
  if (Node* node = TensorAccess::impl(result)->node.get()) node->picks = true;
  return result;
}

/// `record`, for an op of several results that saves all its operands and then `more`.
std::vector<Tensor> record_all(const char* op, const std::vector<Tensor>& operands,
                               const std::vector<Array>& results,
                               std::function<void(Step&)> derivative,
                               const std::vector<Array>& more = {});

/// Whether the pass wants the gradient of each of a node's inputs.
std::vector<bool> needed_inputs(const Step& s);

/// The tensors that a node saved for its inputs, and then the cotangents of its results.
std::vector<Tensor> operands_and_cotangents(const Step& s);

/// Opens a dense sum for each input of a node.
std::vector<GradientSum> open_sums(Step& s);

/// Closes a sum for each input of a node. The terms are recorded as by `record_all`.
void close_sums(Step& s, std::vector<GradientSum> sums, const std::vector<Tensor>& operands,
                std::function<void(Step&)> derivative, const std::vector<Array>& more = {});

}  // namespace shardgrad::detail
