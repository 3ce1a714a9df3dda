#include "shardgrad/autograd/state/leaves.h"

#include "shardgrad/kernels/calls/map.h"

namespace shardgrad::detail {

Array settled_gradient(const TensorImpl& leaf) {
  return leaf.sharded_leaf ? gradient_owners_of(leaf.array).gradient(leaf.array)
                           : optional_array_of(leaf.grad);
}

void clear_gradients(std::span<const Tensor> leaves) {
  common_owners("zero_grad", leaves);
  std::vector<Array> shards;
  for (const Tensor& leaf : leaves) {
    if (leaf.defined() && TensorAccess::impl(leaf)->sharded_leaf) {
      shards.push_back(optional_array_of(leaf));
    }
  }
  if (!shards.empty()) gradient_owners_of(shards.front()).clear_gradients(shards);
  for (const Tensor& leaf : leaves) {
    if (leaf.defined()) TensorAccess::impl(leaf)->grad = {};
  }
}

void set_gradients(std::span<const Tensor> leaves, std::span<const Tensor> values) {
  Owners& owners = common_owners("set_grads", leaves);
  std::vector<Array> parameters;
  std::vector<Array> pieces;
  std::vector<std::size_t> terms;
  Meeting meeting("set_grads");
  for (std::size_t i = 0; i < leaves.size(); ++i) {
    if (!leaves[i].defined()) continue;
    const Array& leaf = array_of("set_grads", leaves[i]);
    meeting.on(leaf);
    if (!values[i].defined()) continue;
    const Array& value = array_of("set_grads", values[i]);
    if (sharded_alike(leaf, value)) {
      parameters.push_back(leaf);
      pieces.push_back(value);
      meeting.on(value);
    } else {
      terms.push_back(i);
    }
  }

  owners.all_or_none(meeting, [&] {
    for (std::size_t i = 0; i < pieces.size(); ++i) {
      pieces[i] = copied(owners.local(pieces[i]), widened(parameters[i].dtype()));
    }
  });
  clear_gradients(leaves);
  if (!pieces.empty()) gradient_owners_of(parameters.front()).set_gradients(parameters, pieces);
  for (const std::size_t i : terms) leaves[i].backward({.gradient = values[i]});
}

}  // namespace shardgrad::detail
