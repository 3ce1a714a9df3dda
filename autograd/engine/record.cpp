#include "shardgrad/autograd/engine/record.h"

#include <algorithm>

namespace shardgrad::detail {
namespace {

template <class Inputs>
std::shared_ptr<Node> node_for(const char* op, const Inputs& inputs) {
  const auto wants_gradient = [](Argument input) {
    return input.tensor->defined() && TensorAccess::impl(*input.tensor)->requires_grad;
  };
  if (!is_grad_enabled() || std::none_of(inputs.begin(), inputs.end(), wants_gradient)) return {};
  std::shared_ptr<Node> node = Node::make(op);
  node->inputs.reserve(inputs.size());
  for (const Argument input : inputs) node->inputs.push_back(Edge::to(*input.tensor));
  return node;
}

}  // namespace

std::shared_ptr<Node> begin_node(const char* op, std::initializer_list<Argument> inputs) {
  return node_for(op, inputs);
}

std::shared_ptr<Node> begin_node(const char* op, std::span<const Tensor> inputs) {
  return node_for(op, inputs);
}

void finish_node(const std::shared_ptr<Node>& node, const Tensor& result,
                 std::initializer_list<Keep> keep) {
  Node::attach(node, result);
  node->saved.reserve(keep.size());
  for (const Keep& item : keep) {
    if (item.argument && item.argument->is_number()) {
      node->save(**item.argument->number);
    } else {
      node->save(item.argument ? *item.argument->tensor : result, item.needed_for);
    }
  }
}

Tensor Step::saved(std::size_t slot) const {
  const Saved& kept = node_->saved[slot];
  node_->check(kept);
  if (recording() && kept.leaf) return TensorAccess::tensor(kept.leaf);
  Tensor tensor = wrap(kept.array);
  if (recording() && (kept.own_result || kept.node)) {
    TensorImpl& impl = *TensorAccess::impl(tensor);
    impl.node = kept.own_result ? node_ : kept.node;
    impl.output = kept.output;
    impl.requires_grad = true;
  }
  return tensor;
}

Operand Step::operand(std::size_t slot) const {
  const std::optional<Scalar>& number = node_->saved[slot].number;
  return number ? Operand(*number) : Operand(saved(slot));
}

}  // namespace shardgrad::detail
