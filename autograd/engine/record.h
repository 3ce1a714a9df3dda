#pragma once

#include <span>

#include "shardgrad/autograd/anomaly.h"
#include "shardgrad/autograd/engine/node_context.h"

namespace shardgrad::detail {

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

  bool is_number() const { return argument && argument->is_number(); }
  const Tensor& among(std::span<const Tensor> results) const {
    return argument ? *argument->tensor : results.front();
  }

  std::optional<Argument> argument;
  InputRange needed_for;
};

constexpr InputRange for_input(std::uint32_t input) { return {input, input}; }

/// What an op may tell the engine besides its derivative.
struct Form {
  Footprint footprint{};
  /// Forward mode finds an op's tangents from its derivative, unless it has a quicker way. For an
  /// op that is linear in its one input, that is the op itself.
  std::optional<FunctionRef<Tensor(const Tensor&)>> linear{};
  /// For any other, it gets a tangent for each input, where undefined stands for zeros.
  std::optional<FunctionRef<std::vector<Tensor>(std::span<const Tensor>)>> tangents{};
  /// As in `Node`. An op that meets has a node even if no input of this rank has a graph, since
  /// another rank's has.
  bool meets = false;
  bool repeats = false;
  bool picks = false;
  std::span<const Array> outlines{};
};
inline const Form kElementwise{Footprint::elementwise()};

/// An op that has computed its results, which are new tensors.
struct Op {
  const char* name;
  std::span<const Argument> inputs;
  std::span<const Tensor> results;
  std::span<const Keep> keep;
  std::function<void(NodeContext&)> derivative;
  const Form& form;

  bool is_diagonal() const {
    return form.footprint.kind == Footprint::Kind::Elementwise && results.size() == 1;
  }
};

/// Every op ends here. It gives the results their node and their tangents, if they need those.
void finish_op(Op op);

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
///                   [](NodeContext& c) { c.give(0, c.cotangent() * c.saved(0)); });
template <class Derivative>
Tensor record(const char* op, Array result, std::initializer_list<Argument> inputs,
              std::initializer_list<Keep> keep, Derivative derivative, const Form& form = {}) {
  static_assert(std::is_trivially_copy_constructible_v<Derivative>,
                "a derivative gets its tensors from what was saved, never from its closure");
  note_origin(result, inputs, keep);
  Tensor tensor = wrap(std::move(result));
  if (!is_floating(tensor.dtype())) return tensor;
  note_view(tensor, *inputs.begin()->tensor);
  if (is_grad_enabled() || tangents_flow() || is_anomaly_enabled()) {
    finish_op({op, inputs, {&tensor, 1}, keep, derivative, form});
  }
  return tensor;
}

/// `record`, for any number of inputs and of results, which are new tensors.
void record_many(const char* op, std::span<const Tensor> inputs, std::span<const Tensor> results,
                 const std::vector<Keep>& keep, std::function<void(NodeContext&)> derivative,
                 const Form& form = {});
/// The same for an op that saves all its operands and then `more`.
std::vector<Tensor> record_all(const char* op, const std::vector<Tensor>& operands,
                               const std::vector<Array>& results,
                               std::function<void(NodeContext&)> derivative,
                               const std::vector<Array>& more = {}, const Form& form = {});

/// The `tangents` of a form, for an op that is linear in each of its two inputs.
template <class Product>
auto bilinear(const Tensor& a, const Tensor& b, Product product) {
  return [&a, &b, product](std::span<const Tensor> t) {
    const Tensor first = t[0].defined() ? product(t[0], b) : Tensor();
    return std::vector{sum_or_either(first, t[1].defined() ? product(a, t[1]) : Tensor())};
  };
}

/// The same elements under a new handle, whose uses can be told from the tensor's own. Undefined
/// for an undefined tensor.
Tensor alias(const Tensor& x);

/// Whether the pass wants the gradient of each of a node's inputs.
std::vector<bool> needed_inputs(const NodeContext& c);

/// The tensors that a node saved for its inputs, and then the cotangents of its results.
std::vector<Tensor> operands_and_cotangents(const NodeContext& c);

/// Opens a dense sum for each input of a node.
std::vector<GradientSum> open_sums(NodeContext& c);

/// Closes a sum for each input of a node. The terms are recorded as by `record_all`.
void close_sums(NodeContext& c, std::vector<GradientSum> sums, const std::vector<Tensor>& operands,
                std::function<void(NodeContext&)> derivative, const std::vector<Array>& more = {},
                const Form& form = {});

}  // namespace shardgrad::detail
