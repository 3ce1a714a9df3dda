#pragma once

#include <functional>

#include "shardgrad/autograd/engine/footprint.h"
#include "shardgrad/autograd/engine/gradient_owners.h"
#include "shardgrad/autograd/engine/tensor_impl.h"
#include "shardgrad/runtime/language/function_ref.h"
#include "shardgrad/runtime/language/this_thread.h"

namespace shardgrad::detail {

class Recomputer;
struct Fingerprint;
class NodeContext;

/// Where a tensor's gradient goes: to a result of an earlier node, to a leaf, or nowhere.
struct Edge {
  std::shared_ptr<Node> node;
  std::shared_ptr<TensorImpl> leaf;
  std::uint32_t output = 0;
  DType dtype = DType::Float32;
  Device device;
  Dims shape;

  /// Leads nowhere for a tensor that is undefined or needs no gradient.
  static Edge to(const Tensor& tensor);
  /// Has only the tensor's shape, type and device.
  static Edge nowhere(const Tensor& tensor);
  explicit operator bool() const { return node != nullptr || leaf != nullptr; }
};

/// Where an edge leads: a node and its output, or a leaf.
using Endpoint = std::pair<const void*, std::uint32_t>;
inline Endpoint endpoint_of(const Edge& edge) {
  return edge.node ? Endpoint(edge.node.get(), edge.output) : Endpoint(edge.leaf.get(), 0);
}

/// Some of a node's inputs, from `first` to `last` inclusive.
struct InputRange {
  std::uint32_t first = 0;
  std::uint32_t last = UINT32_MAX;

  bool has(std::size_t input) const { return first <= input && input <= last; }
};

/// What a node keeps for its derivative. There is no other way for it to keep a tensor, so that
/// claims, version checks and checkpointing see them all.
struct Saved {
  Array array;
  std::optional<Scalar> number;
  InputRange needed_for;
  std::uint64_t version = 0;
  Claim claim;

  // Where the tensor came from. A node's own result names no node, which would make a cycle.
  std::shared_ptr<Node> node;
  std::shared_ptr<TensorImpl> leaf;
  std::uint32_t output = 0;
  bool own_result = false;
  std::shared_ptr<Tangents> tangents;

  /// Of the values, from when a `Recomputer` first compares or drops them.
  std::shared_ptr<const Fingerprint> fingerprint;
  bool released = false;

  /// Whether the values must be computed again.
  bool dropped() const { return fingerprint && !array.defined(); }
  /// Drops the tensor and its claim, if there is one.
  void release();
};

/// One recorded op.
class Node : Immovable {
 public:
  /// Gives the node the next sequence number. However long a chain of nodes is, it is destroyed
  /// without recursion.
  static std::shared_ptr<Node> make(const char* name);

  /// Higher than that of any node so far, and no higher than that of any to come.
  static std::uint64_t next_sequence();
  /// Makes `result`, a new tensor, this node's next result. An undefined one only takes a place.
  static void attach(const std::shared_ptr<Node>& node, const Tensor& result);

  /// Whether a pass could need what is saved for these inputs.
  bool may_need(InputRange needed_for) const;
  /// Fills the next slot.
  void save(const Tensor& tensor, InputRange needed_for = {});
  void save(Scalar number);
  /// Throws if a slot can no longer be used.
  void check(const Saved& slot) const;
  /// Drops what was saved, and with it the claims.
  void release();

  const char* name;
  const std::uint64_t sequence;
  /// The same, except that a twin has its original's: both stand for one op of the program.
  std::uint64_t identity = sequence;
  /// 0 for an op of the program, and one more than that of the node whose derivative recorded it.
  const std::uint32_t order;
  std::uint32_t outputs = 0;
  /// Whether the derivative is a meeting, which a rank attends even with nothing to give. It then
  /// needs all that the node saved.
  bool meets = false;
  /// Whether, besides, a replay meets the other ranks again, so that all have a twin of it.
  bool repeats = false;
  /// Whether it picks some elements of its one input, and adds to just those of the gradient.
  bool picks = false;
  /// Whether its result is its one input, so that gradients may go straight to that.
  bool forwards = false;
  Footprint footprint;
  /// If its results are sharded, the layout of each that is. It then meets, and its derivative gets
  /// the means of the ranks' cotangents, sharded.
  std::vector<Array> outlines;
  std::vector<Edge> inputs;
  std::vector<Saved> saved;
  std::function<void(NodeContext&)> derivative;
  /// Who can compute its dropped values again, and its number among their nodes.
  std::shared_ptr<Recomputer> recomputer;
  std::size_t place = 0;
  /// For the twin of a node that meets: that node.
  std::shared_ptr<Node> meeting;

 private:
  explicit Node(const char* op);
  static void destroy(Node* node) noexcept;

  Node* next_to_destroy_ = nullptr;
};

/// Shows each edge of the graph behind a node, and goes on behind those for which it gets true.
void walk_graph(const Node& from, FunctionRef<bool(const Edge&)> visit);

/// Hears what the thread that made it does to graphs, until the end of its scope. This base class
/// keeps new nodes from the watchers around it.
class GraphWatcher : Immovable {
 public:
  virtual ~GraphWatcher() = default;
  virtual void node_made(const std::shared_ptr<Node>& /*node*/) {}
  /// Whether to change a leaf's gradient.
  virtual bool admits_gradient(const std::shared_ptr<TensorImpl>& leaf) {
    return outer() == nullptr || outer()->admits_gradient(leaf);
  }

 protected:
  GraphWatcher* outer() const { return innermost_.previous(); }

 private:
  Scoped<GraphWatcher*> innermost_{this_thread.graph_watcher, this};
};

inline bool admits_gradient(const std::shared_ptr<TensorImpl>& leaf) {
  return this_thread.graph_watcher == nullptr || this_thread.graph_watcher->admits_gradient(leaf);
}

}  // namespace shardgrad::detail
