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

  std::optional<Argument> argument;
  InputRange needed_for;
};

constexpr InputRange for_input(std::uint32_t input) { return {input, input}; }

/// The result's node, which still lacks a derivative, or null if nothing is to be recorded.
Node* begin_node(const char* op, const Tensor& result, std::initializer_list<Argument> inputs,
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
///                   [](NodeContext& c) { c.give(0, c.cotangent() * c.saved(0)); });
template <class Derivative>
Tensor record(const char* op, Array result, std::initializer_list<Argument> inputs,
              std::initializer_list<Keep> keep, Derivative derivative) {
  static_assert(std::is_trivially_copy_constructible_v<Derivative>,
                "a derivative gets its tensors from what was saved, never from its closure");
  note_origin(result, inputs, keep);
  Tensor tensor = wrap(std::move(result));
  if (!is_floating(tensor.dtype())) return tensor;
  note_view(tensor, *inputs.begin()->tensor);
  if (is_anomaly_enabled()) check_result(op, tensor, {inputs.begin(), inputs.size()});
  if (Node* node = begin_node(op, tensor, inputs, keep)) node->derivative = derivative;
  return tensor;
}

/// Marks the op that made a tensor as one that `picks`, if it was recorded.
inline Tensor picked(Tensor result) {
  if (Node* node = TensorAccess::impl(result)->node.get()) node->picks = true;
  return result;
}

/// `record`, for any number of inputs and of results, which are new tensors. It returns the node,
/// if there is one, for the caller to save to. An op whose derivative `meets` has one even if no
/// input of this rank has a graph, since another rank's has.
std::shared_ptr<Node> record_many(const char* op, std::span<const Tensor> inputs,
                                  std::span<const Tensor> results,
                                  std::function<void(NodeContext&)> derivative, bool meets = false);

/// The same for an op that saves all its operands and then `more`.
std::vector<Tensor> record_all(const char* op, const std::vector<Tensor>& operands,
                               const std::vector<Array>& results,
                               std::function<void(NodeContext&)> derivative,
                               const std::vector<Array>& more = {});

/// Whether the pass wants the gradient of each of a node's inputs.
std::vector<bool> needed_inputs(const NodeContext& c);

/// The tensors that a node saved for its inputs, and then the cotangents of its results.
std::vector<Tensor> operands_and_cotangents(const NodeContext& c);

/// Opens a dense sum for each input of a node.
std::vector<GradientSum> open_sums(NodeContext& c);

/// Closes a sum for each input of a node. The terms are recorded as by `record_all`.
void close_sums(NodeContext& c, std::vector<GradientSum> sums, const std::vector<Tensor>& operands,
                std::function<void(NodeContext&)> derivative, const std::vector<Array>& more = {});

}  // namespace shardgrad::detail
