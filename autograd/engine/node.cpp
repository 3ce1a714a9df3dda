#include "shardgrad/autograd/engine/node.h"

#include <algorithm>
#include <atomic>
#include <unordered_set>

#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

std::atomic<std::uint64_t> last_sequence{0};

}  // namespace

Edge Edge::nowhere(const Tensor& tensor) {
  Edge edge;
  if (!tensor.defined()) return edge;
  const Array& array = TensorAccess::impl(tensor)->array;
  edge.dtype = array.dtype();
  edge.device = array.device();
  edge.shape = array.shape;
  return edge;
}

Edge Edge::to(const Tensor& tensor) {
  Edge edge = nowhere(tensor);
  if (!tensor.defined()) return edge;
  const std::shared_ptr<TensorImpl>& impl = TensorAccess::impl(tensor);
  edge.node = impl->node;
  edge.output = impl->output;
  if (impl->requires_grad && !impl->node) edge.leaf = impl;
  return edge;
}

void Saved::release() {
  if (!array.defined() && !dropped()) return;
  array.storage.reset();
  claim.reset();
  node.reset();
  leaf.reset();
  tangents.reset();
  fingerprint.reset();
  released = true;
}

Node::Node(const char* op) : name(op), sequence(++last_sequence), order(this_thread.order) {}

std::shared_ptr<Node> Node::make(const char* name) {
  std::shared_ptr<Node> node(new Node(name), destroy);
  if (this_thread.graph_watcher != nullptr) this_thread.graph_watcher->node_made(node);
  return node;
}

std::uint64_t Node::next_sequence() { return last_sequence + 1; }

void Node::destroy(Node* node) noexcept {
  // Deleting one node drops its last references to others, which only join the list.
  if (this_thread.doomed != nullptr) {
    node->next_to_destroy_ = std::exchange(*this_thread.doomed, node);
    return;
  }
  const Scoped outermost(this_thread.doomed, &node);
  while (node != nullptr) delete std::exchange(node, node->next_to_destroy_);
}

void Node::attach(const std::shared_ptr<Node>& node, const Tensor& result) {
  const std::uint32_t output = node->outputs++;
  if (!result.defined() || !is_floating(result.dtype())) return;
  TensorImpl& impl = *TensorAccess::impl(result);
  impl.node = node;
  impl.output = output;
  impl.requires_grad = true;
  impl.sharded_result = std::exchange(impl.sharded_leaf, false);
}

bool Node::may_need(InputRange needed_for) const {
  const auto first = inputs.begin() + needed_for.first;
  const auto last =
      needed_for.last < inputs.size() ? inputs.begin() + needed_for.last + 1 : inputs.end();
  return meets || std::any_of(first, last, [](const Edge& edge) { return bool(edge); });
}

void Node::save(const Tensor& tensor, InputRange needed_for) {
  Saved& slot = saved.emplace_back();
  slot.needed_for = needed_for;
  if (!tensor.defined()) return;
  const std::shared_ptr<TensorImpl>& impl = TensorAccess::impl(tensor);
  const Storage& storage = *impl->array.storage;
  slot.array = impl->array;
  slot.version = storage.version();
  slot.output = impl->output;
  slot.own_result = impl->node.get() == this;
  if (!slot.own_result) slot.node = impl->node;
  if (impl->requires_grad && !impl->node) slot.leaf = impl;
  if (storage.sharded()) slot.claim = observer_of(storage).saved(storage, sequence);
}

void Node::save(Scalar number) { saved.emplace_back().number = number; }

void Node::check(const Saved& slot) const {
  if (slot.released) {
    fail(
        "{}: an earlier backward pass released this graph; if that was a grad whose result is in "
        "this loss, give it {{.create_graph = true}}, and otherwise {{.retain_graph = true}}",
        name);
  }
  if (slot.array.defined() && slot.array.storage->version() != slot.version) {
    fail(
        "{}: its derivative needs {}, which was written after the op ran (version {}, now {}); "
        "finish the backward pass before the optimizer's step or any in-place write",
        name, describe(slot.array), slot.version, slot.array.storage->version());
  }
}

void Node::release() {
  for (Saved& slot : saved) slot.release();
  recomputer.reset();
}

void walk_graph(const Node& from, FunctionRef<bool(const Edge&)> visit) {
  std::unordered_set<const Node*> seen;
  for (std::vector<const Node*> open{&from}; !open.empty();) {
    const Node* node = open.back();
    open.pop_back();
    for (const Edge& edge : node->inputs) {
      if (edge && visit(edge) && edge.node && seen.insert(edge.node.get()).second) {
        open.push_back(edge.node.get());
      }
    }
  }
}

}  // namespace shardgrad::detail
