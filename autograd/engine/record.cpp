#include "shardgrad/autograd/engine/record.h"

#include <algorithm>

#include "shardgrad/autograd/engine/origin.h"
#include "shardgrad/autograd/forward/rules.h"

namespace shardgrad::detail {
namespace {

std::shared_ptr<Node> node_for(const Op& op) {
  const auto wants_gradient = [](Argument input) {
    return input.tensor->defined() && TensorAccess::impl(*input.tensor)->requires_grad;
  };
  if (!is_grad_enabled()) return {};
  if (!op.form.meets && std::none_of(op.inputs.begin(), op.inputs.end(), wants_gradient)) return {};
  std::shared_ptr<Node> node = Node::make(op.name);
  node->meets = op.form.meets;
  node->repeats = op.form.repeats;
  node->picks = op.form.picks;
  node->footprint = op.form.footprint;
  node->outlines.assign(op.form.outlines.begin(), op.form.outlines.end());
  node->inputs.reserve(op.inputs.size());
  for (const Argument input : op.inputs) node->inputs.push_back(Edge::to(*input.tensor));
  for (const Tensor& result : op.results) Node::attach(node, result);
  node->saved.reserve(op.keep.size());
  const Tensor none;
  for (const Keep& item : op.keep) {
    if (item.is_number()) {
      node->save(**item.argument->number);
    } else {
      node->save(node->may_need(item.needed_for) ? item.among(op.results) : none, item.needed_for);
    }
  }
  return node;
}

}  // namespace

void finish_op(Op op) {
  for (const Tensor& result : op.results) {
    if (!is_anomaly_enabled() || !result.defined() || !is_floating(result.dtype())) continue;
    check_result(op.name, result, op.inputs);
  }
  const std::shared_ptr<Node> node = node_for(op);
  if (tangents_flow()) {
    push_tangents(op);
    for (std::size_t i = 0; node && i < op.keep.size(); ++i) {
      Saved& slot = node->saved[i];
      if (slot.array.defined()) slot.tangents = OpenLevel::keep(op.keep[i].among(op.results));
    }
  }
  if (node) node->derivative = std::move(op.derivative);
}

void record_many(const char* op, std::span<const Tensor> inputs, std::span<const Tensor> results,
                 const std::vector<Keep>& keep, std::function<void(NodeContext&)> derivative,
                 const Form& form) {
  const std::vector<Argument> arguments(inputs.begin(), inputs.end());
  finish_op({op, arguments, results, keep, std::move(derivative), form});
}

void note_origin(const Array& result, std::initializer_list<Argument> inputs,
                 std::initializer_list<Keep> keep) {
  const Array& first = optional_array_of(*inputs.begin()->tensor);
  if (first.defined() && !may_have_origin(first)) return;
  std::vector<const Array*> operands;
  const auto add = [&](Argument operand) {
    if (operand.tensor->defined()) operands.push_back(&optional_array_of(*operand.tensor));
  };
  std::for_each(inputs.begin(), inputs.end(), add);
  for (const Keep& item : keep) {  // such as indices
    if (item.argument) add(*item.argument);
  }
  inherit_origin(result, operands);
}

Tensor alias(const Tensor& x) {
  Tensor same = wrap(optional_array_of(x));
  if (!x.defined() || !is_floating(x.dtype())) return same;
  const Argument input(x);
  const auto itself = [](const Tensor& tangent) { return tangent; };
  finish_op({"alias",
             {&input, 1},
             {&same, 1},
             {},
             [](NodeContext& c) { c.give(0, c.cotangent()); },
             {Footprint::regrouped(), itself}});
  TensorImpl& impl = *TensorAccess::impl(same);
  impl.sharded_result =
      TensorAccess::impl(x)->sharded_leaf || TensorAccess::impl(x)->sharded_result;
  if (impl.node) impl.node->forwards = true;
  return same;
}

std::vector<bool> needed_inputs(const NodeContext& c) {
  std::vector<bool> needed(c.node().inputs.size());
  for (std::size_t i = 0; i < needed.size(); ++i) needed[i] = c.needs(i);
  return needed;
}

std::vector<Tensor> operands_and_cotangents(const NodeContext& c) {
  std::vector<Tensor> all;
  all.reserve(c.node().inputs.size() + c.node().outputs);
  for (std::size_t i = 0; i < c.node().inputs.size(); ++i) all.push_back(c.saved(i));
  for (std::size_t i = 0; i < c.node().outputs; ++i) all.push_back(c.cotangent(i));
  return all;
}

std::vector<Tensor> record_all(const char* op, const std::vector<Tensor>& operands,
                               const std::vector<Array>& results,
                               std::function<void(NodeContext&)> derivative,
                               const std::vector<Array>& more, const Form& form) {
  std::vector<Tensor> tensors(results.size());
  std::transform(results.begin(), results.end(), tensors.begin(), wrap);
  std::vector<Tensor> saved = operands;
  for (const Array& array : more) saved.push_back(wrap(array));
  record_many(op, operands, tensors, {saved.begin(), saved.end()}, std::move(derivative), form);
  return tensors;
}

std::vector<GradientSum> open_sums(NodeContext& c) {
  std::vector<GradientSum> sums(c.node().inputs.size());
  for (std::size_t i = 0; i < sums.size(); ++i) sums[i] = c.open_sum(i);
  return sums;
}

void close_sums(NodeContext& c, std::vector<GradientSum> sums, const std::vector<Tensor>& operands,
                std::function<void(NodeContext&)> derivative, const std::vector<Array>& more,
                const Form& form) {
  std::vector<Tensor> terms(sums.size());
  if (NodeContext::recording()) {
    std::vector<Array> results;
    results.reserve(sums.size());
    for (const GradientSum& sum : sums) results.push_back(sum.after);
    terms = record_all(c.node().name, operands, results, std::move(derivative), more, form);
  }
  for (std::size_t i = 0; i < sums.size(); ++i) c.close_sum(i, std::move(sums[i]), terms[i]);
}

}  // namespace shardgrad::detail
