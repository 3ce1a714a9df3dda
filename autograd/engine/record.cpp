#include "shardgrad/autograd/engine/record.h"

#include <algorithm>

#include "shardgrad/autograd/engine/origin.h"

namespace shardgrad::detail {
namespace {

template <class Inputs>
std::shared_ptr<Node> node_for(const char* op, const Inputs& inputs, bool meets = false) {
  const auto wants_gradient = [](Argument input) {
    return input.tensor->defined() && TensorAccess::impl(*input.tensor)->requires_grad;
  };
  if (!is_grad_enabled()) return {};
  if (!meets && std::none_of(inputs.begin(), inputs.end(), wants_gradient)) return {};
  std::shared_ptr<Node> node = Node::make(op);
  node->inputs.reserve(inputs.size());
  for (const Argument input : inputs) node->inputs.push_back(Edge::to(*input.tensor));
  return node;
}

}  // namespace

std::shared_ptr<Node> record_many(const char* op, std::span<const Tensor> inputs,
                                  std::span<const Tensor> results,
                                  std::function<void(NodeContext&)> derivative, bool meets) {
  for (const Tensor& result : results) {
    if (!is_anomaly_enabled() || !result.defined() || !is_floating(result.dtype())) continue;
    check_result(op, result, std::vector<Argument>(inputs.begin(), inputs.end()));
  }
  std::shared_ptr<Node> node = node_for(op, inputs, meets);
  if (!node) return node;
  node->meets = meets;
  node->derivative = std::move(derivative);
  for (const Tensor& result : results) Node::attach(node, result);
  return node;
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

Node* begin_node(const char* op, const Tensor& result, std::initializer_list<Argument> inputs,
                 std::initializer_list<Keep> keep) {
  const std::shared_ptr<Node> node = node_for(op, inputs);
  if (!node) return nullptr;
  Node::attach(node, result);
  node->saved.reserve(keep.size());
  for (const Keep& item : keep) {
    if (item.argument && item.argument->is_number()) {
      node->save(**item.argument->number);
    } else {
      node->save(item.argument ? *item.argument->tensor : result, item.needed_for);
    }
  }
  return node.get();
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
                               const std::vector<Array>& more) {
  std::vector<Tensor> tensors(results.size());
  std::transform(results.begin(), results.end(), tensors.begin(), wrap);
  if (const auto node = record_many(op, operands, tensors, std::move(derivative))) {
    for (const Tensor& operand : operands) node->save(operand);
    for (const Array& array : more) node->save(wrap(array));
  }
  return tensors;
}

std::vector<GradientSum> open_sums(NodeContext& c) {
  std::vector<GradientSum> sums(c.node().inputs.size());
  for (std::size_t i = 0; i < sums.size(); ++i) sums[i] = c.open_sum(i);
  return sums;
}

void close_sums(NodeContext& c, std::vector<GradientSum> sums, const std::vector<Tensor>& operands,
                std::function<void(NodeContext&)> derivative, const std::vector<Array>& more) {
  std::vector<Tensor> terms(sums.size());
  if (NodeContext::recording()) {
    std::vector<Array> results;
    results.reserve(sums.size());
    for (const GradientSum& sum : sums) results.push_back(sum.after);
    terms = record_all(c.node().name, operands, results, std::move(derivative), more);
  }
  for (std::size_t i = 0; i < sums.size(); ++i) c.close_sum(i, std::move(sums[i]), terms[i]);
}

}  // namespace shardgrad::detail
